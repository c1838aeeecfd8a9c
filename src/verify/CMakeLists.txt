seqweave_layer(verify
  SOURCES contents.cpp dataflow.cpp messages.cpp races.cpp seating.cpp structure.cpp verify.cpp
  USES seqweave_plan)
