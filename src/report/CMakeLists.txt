seqweave_layer(report SOURCES activity.cpp canvas.cpp layer_plan.cpp picture.cpp trace.cpp
  USES seqweave_choice seqweave_transport)
