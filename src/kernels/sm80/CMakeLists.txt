add_library(seqweave_sm80 OBJECT kernel.cu)
target_link_libraries(seqweave_sm80 PRIVATE seqweave_device)
# Ada runs the sm_86 code. Cards not named here compile the PTX when they load it.
target_compile_options(seqweave_sm80
  PRIVATE "-gencode=arch=compute_80,code=[sm_80,sm_86,sm_90,sm_120,compute_80]")

target_sources(seqweave_kernels PRIVATE attention.cpp $<TARGET_OBJECTS:seqweave_sm80>)
