seqweave_layer(transport
  SOURCES network.cpp routing.cpp shm_folder.cpp socket.cpp transport.cpp host/transport.cpp
          messenger/network.cpp nccl/version.cpp
  USES seqweave_device ${CMAKE_DL_LIBS})
if(SEQWEAVE_CUDA)
  target_sources(seqweave_transport
    PRIVATE ipc/transport.cpp nccl/network.cpp nvshmem/library.cpp nvshmem/network.cpp
            nvshmem/await.cu seal.cu)
  set_source_files_properties(nvshmem/await.cu seal.cu PROPERTIES
    COMPILE_OPTIONS "-gencode=arch=compute_80,code=[sm_80,sm_90,compute_80]")
else()
  target_sources(seqweave_transport PRIVATE absent.cpp)
endif()
