# The GPU kernels' schedules need no CUDA, and are built without it so that the sanitizers see them.
seqweave_layer(kernels
  SOURCES attention.cpp prediction.cpp rows.cpp wire.cpp cpu/prediction.cpp cpu/rows.cpp
          cpu/wire.cpp gpu/clusters.cpp gpu/dealer.cpp gpu/lists.cpp gpu/pairs.cpp gpu/schedule.cpp
  USES seqweave_device)
add_subdirectory(cpu)
if(SEQWEAVE_CUDA)
  target_sources(seqweave_kernels PRIVATE
    cuda/prediction_launches.cpp cuda/rotary_launch.cpp cuda/row_launches.cpp
    cuda/wire_launches.cpp gpu/launch.cpp)
  # The small kernels serve every card. Those not named here compile the PTX when they load it.
  add_library(seqweave_small_kernels OBJECT
    cuda/choose.cu cuda/pool.cu cuda/rotary.cu cuda/rows.cu cuda/wire.cu gpu/select.cu)
  target_link_libraries(seqweave_small_kernels PRIVATE seqweave_device)
  target_compile_options(seqweave_small_kernels
    PRIVATE "-gencode=arch=compute_80,code=[sm_80,sm_90,sm_120,compute_80]")
  target_sources(seqweave_kernels PRIVATE $<TARGET_OBJECTS:seqweave_small_kernels>)
  add_subdirectory(sm80)
  add_subdirectory(sm90)
else()
  target_sources(seqweave_kernels PRIVATE cuda/absent.cpp)
endif()
