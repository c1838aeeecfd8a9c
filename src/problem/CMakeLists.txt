seqweave_layer(problem
  SOURCES mask.cpp placement.cpp problem.cpp sliding_tile.cpp topology.cpp
  USES seqweave_base)
