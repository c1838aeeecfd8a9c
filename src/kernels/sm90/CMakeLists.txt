add_library(seqweave_sm90 OBJECT kernel.cu)
target_link_libraries(seqweave_sm90 PRIVATE seqweave_device)
# wgmma and setmaxnreg exist only in the architecture-specific target.
target_compile_options(seqweave_sm90 PRIVATE -gencode=arch=compute_90a,code=sm_90a)

target_sources(seqweave_kernels PRIVATE attention.cpp $<TARGET_OBJECTS:seqweave_sm90>)
