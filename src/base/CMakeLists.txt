seqweave_layer(base SOURCES elements.cpp huge_pages.cpp output_file.cpp tensor.cpp threads.cpp
  USES ${SEQWEAVE_FMT} Threads::Threads)
target_include_directories(seqweave_base
  PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
# Otherwise GCC does not vectorise the float16 conversions.
set_source_files_properties(elements.cpp PROPERTIES COMPILE_OPTIONS -fno-trapping-math)
