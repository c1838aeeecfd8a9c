seqweave_layer(api
  SOURCES agreement.cpp arguments.cpp attention.cpp group.cpp plan_cache.cpp rank.cpp
  USES seqweave_placement seqweave_planner seqweave_runtime seqweave_verify)
add_library(seqweave::seqweave ALIAS seqweave_api)
