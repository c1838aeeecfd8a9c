seqweave_layer(choice SOURCES bound.cpp choice.cpp refinement.cpp USES seqweave_planner seqweave_sim)
