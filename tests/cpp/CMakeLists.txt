# It halves the time to compile the tests, and they run as fast.
add_compile_options($<$<CONFIG:Release>:-O1>)

add_executable(kernel_tests
  attention_kernel_test.cpp
  cpu_attention_test.cpp
  gpu_pairs_test.cpp
  gpu_schedule_test.cpp
  kernel_support/comparison.cpp
  kernel_support/fixture.cpp
  kernel_support/image.cpp
  kernel_support/reference.cpp
  kernel_support/scenario.cpp
  tables_test.cpp)
target_include_directories(kernel_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(kernel_tests PRIVATE seqweave_kernels GTest::gtest_main)
seqweave_settings(kernel_tests)
# The reference is most of the suite's arithmetic, and takes minutes when it is instrumented.
set_source_files_properties(kernel_support/reference.cpp
  PROPERTIES COMPILE_OPTIONS "-O3;-fno-sanitize=all")
add_test(NAME kernel_tests COMMAND kernel_tests --gtest_brief=1)

add_executable(planning_tests
  base_test.cpp mesh_test.cpp placement_test.cpp planner_test.cpp problem_test.cpp verify_test.cpp
  engine_support/cases.cpp)
target_sources(planning_tests PRIVATE
  islands_test.cpp refinement_test.cpp simulator_test.cpp staging_test.cpp turns_test.cpp
  usage_test.cpp)
set_source_files_properties(simulator_test.cpp
  PROPERTIES COMPILE_DEFINITIONS SEQWEAVE_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
add_executable(engine_tests
  engine_test.cpp property_test.cpp runtime_test.cpp transport_test.cpp engine_support/cases.cpp
  engine_support/jitter.cpp engine_support/late_network.cpp engine_support/numbers.cpp)
target_sources(engine_tests PRIVATE nodes_test.cpp twins_test.cpp ${PROJECT_SOURCE_DIR}/cli/twins.cpp)
target_include_directories(engine_tests PRIVATE ${PROJECT_SOURCE_DIR})
target_sources(engine_tests PRIVATE
  pieces_test.cpp plan_cache_test.cpp router_test.cpp small_downloads_test.cpp workspace_test.cpp)
foreach(target planning_tests engine_tests)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE seqweave::seqweave GTest::gtest_main)
  seqweave_settings(${target})
  add_test(NAME ${target} COMMAND ${target} --gtest_brief=1)
endforeach()
