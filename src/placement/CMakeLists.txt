seqweave_layer(placement SOURCES place.cpp USES seqweave_problem)
