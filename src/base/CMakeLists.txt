seqweave_layer(base SOURCES elements.cpp tensor.cpp USES ${SEQWEAVE_FMT} Threads::Threads)
target_include_directories(seqweave_base
  PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
