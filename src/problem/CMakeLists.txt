seqweave_layer(problem
  SOURCES dynamic_mask.cpp islands.cpp mask.cpp mask_import.cpp mask_words.cpp placement.cpp
          problem.cpp radial.cpp sliding_tile.cpp
  USES seqweave_base)
