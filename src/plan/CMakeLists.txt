seqweave_layer(plan SOURCES builder.cpp plan.cpp summaries.cpp text.cpp uploads.cpp usage.cpp
  USES seqweave_problem)
