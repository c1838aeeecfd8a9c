add_executable(planning_benchmark heap.cpp planning.cpp)
add_executable(refinement_benchmark refinement.cpp)
add_executable(turns_benchmark turns.cpp)
foreach(target planning_benchmark refinement_benchmark turns_benchmark)
  target_link_libraries(${target} PRIVATE seqweave_files seqweave::seqweave)
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  seqweave_settings(${target})
endforeach()
# GCC takes an inlined replacement of operator delete for a mismatched one.
set_source_files_properties(heap.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Byte counts are exact, so they are a test too. It is skipped unless SEQWEAVE_WINDOWS names the
# table of windows.
add_test(NAME planning_bytes COMMAND planning_benchmark --only bytes)
set_tests_properties(planning_bytes PROPERTIES SKIP_RETURN_CODE 77)

if(SEQWEAVE_CUDA)
  add_executable(transfers_benchmark copy_kernel.cu traffic.cpp transfers.cpp)
  target_link_libraries(transfers_benchmark PRIVATE seqweave_files seqweave::seqweave)
  set_target_properties(transfers_benchmark PROPERTIES
    CUDA_ARCHITECTURES 80-virtual RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  seqweave_settings(transfers_benchmark)
endif()
