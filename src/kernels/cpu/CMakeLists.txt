target_sources(seqweave_kernels PRIVATE attention.cpp attention_tile.cpp)

# The flags apply to one file each, whose code runs only where the processor has the instructions.
function(seqweave_cpu_variant file)
  target_sources(seqweave_kernels PRIVATE ${file})
  set_source_files_properties(${file} TARGET_DIRECTORY seqweave_kernels
    PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=fast;${ARGN}")
endfunction()

seqweave_cpu_variant(attention_portable.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  seqweave_cpu_variant(attention_avx2.cpp -mavx2 -mfma)
  seqweave_cpu_variant(attention_avx512.cpp -mavx512f -mfma)
endif()
