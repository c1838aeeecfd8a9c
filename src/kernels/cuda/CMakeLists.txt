target_sources(seqweave_kernels PRIVATE row_launches.cpp rows.cu)
set_source_files_properties(rows.cu TARGET_DIRECTORY seqweave_kernels PROPERTIES COMPILE_OPTIONS
  "-gencode=arch=compute_80,code=[sm_80,compute_80];-gencode=arch=compute_90,code=sm_90;-gencode=arch=compute_120,code=sm_120")
