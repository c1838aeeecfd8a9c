seqweave_layer(api
  SOURCES agreement.cpp arguments.cpp attention.cpp calibrate.cpp group.cpp plan_cache.cpp rank.cpp
          strategist.cpp
  USES seqweave_machine seqweave_placement seqweave_report seqweave_runtime seqweave_verify)
add_library(seqweave::seqweave ALIAS seqweave_api)
