seqweave_layer(plan SOURCES builder.cpp plan.cpp text.cpp USES seqweave_problem)
