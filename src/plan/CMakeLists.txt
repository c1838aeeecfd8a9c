seqweave_layer(plan SOURCES builder.cpp plan.cpp summaries.cpp text.cpp USES seqweave_problem)
