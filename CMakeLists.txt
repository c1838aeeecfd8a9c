cmake_minimum_required(VERSION 3.22)
project(seqweave VERSION 0.1.0 LANGUAGES CXX)

set(SEQWEAVE_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO where nvcc is found")
option(SEQWEAVE_TESTS "Build the C++ tests" OFF)
option(SEQWEAVE_PYTHON "Build the Python extension" OFF)
option(SEQWEAVE_WERROR "Treat compiler warnings as errors" OFF)
set(SEQWEAVE_SANITIZE "" CACHE STRING "Value of -fsanitize=, such as address,undefined")

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(src/base)
add_subdirectory(src/problem)
add_subdirectory(src/plan)
add_subdirectory(src/device)
add_subdirectory(src/kernels)

if(SEQWEAVE_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
