seqweave_layer(plan SOURCES builder.cpp plan.cpp summaries.cpp text.cpp usage.cpp USES seqweave_problem)
