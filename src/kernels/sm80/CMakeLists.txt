target_sources(seqweave_kernels PRIVATE attention.cpp)
