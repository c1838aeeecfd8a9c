find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_STATIC NB_SUPPRESS_WARNINGS bindings.cpp messenger.cpp problem_bindings.cpp)
target_link_libraries(_core PRIVATE seqweave::seqweave)
# The CUDA runtime inside must not meet the one that PyTorch loads.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
target_sources(_core PRIVATE plan_bindings.cpp)
seqweave_settings(_core)

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION seqweave)
endif()

# With this folder of the build on PYTHONPATH, the package imports without being installed.
set(package ${CMAKE_CURRENT_BINARY_DIR}/seqweave)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/seqweave
  seqweave/*.py)
foreach(source IN LISTS sources)
  configure_file(seqweave/${source} ${package}/${source} COPYONLY)
endforeach()
