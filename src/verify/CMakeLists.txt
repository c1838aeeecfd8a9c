seqweave_layer(verify
  SOURCES contents.cpp dataflow.cpp messages.cpp races.cpp structure.cpp verify.cpp
  USES seqweave_plan)
