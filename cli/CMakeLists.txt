add_executable(seqweave_cli
  check.cpp host_tensor.cpp main.cpp mask_choice.cpp presets.cpp progress.cpp ranks.cpp run.cpp
  safetensors.cpp windows_file.cpp workload.cpp)
target_include_directories(seqweave_cli PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(seqweave_cli PRIVATE SEQWEAVE_VERSION="${PROJECT_VERSION}")
target_link_libraries(seqweave_cli
  PRIVATE seqweave::seqweave CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(seqweave_cli PROPERTIES
  OUTPUT_NAME seqweave RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
seqweave_warnings(seqweave_cli)
