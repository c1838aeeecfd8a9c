seqweave_layer(topology
  SOURCES cards.cpp file.cpp nvidia_smi.cpp pasted_table.cpp presets.cpp topology.cpp
  USES seqweave_base)
target_link_libraries(seqweave_topology PRIVATE nlohmann_json::nlohmann_json)
