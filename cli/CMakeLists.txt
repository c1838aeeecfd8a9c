# The parsers, which benchmarks and fuzzers use too.
seqweave_layer(files SOURCES host_tensor.cpp safetensors.cpp windows_file.cpp
  USES seqweave_device nlohmann_json::nlohmann_json)
target_include_directories(seqweave_files PUBLIC ${PROJECT_SOURCE_DIR})

add_executable(seqweave_cli
  check.cpp doctor.cpp doctor_text.cpp main.cpp mask_choice.cpp plan.cpp presets.cpp progress.cpp
  ranks.cpp report_text.cpp rounding.cpp run.cpp trial.cpp twins.cpp workload.cpp)
target_compile_definitions(seqweave_cli PRIVATE SEQWEAVE_VERSION="${PROJECT_VERSION}")
target_link_libraries(seqweave_cli
  PRIVATE seqweave_files seqweave::seqweave CLI11::CLI11)
set_target_properties(seqweave_cli PROPERTIES
  OUTPUT_NAME seqweave RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
seqweave_settings(seqweave_cli)
