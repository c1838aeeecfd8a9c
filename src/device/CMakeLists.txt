seqweave_layer(device SOURCES context.cpp tables.cpp cpu/context.cpp USES seqweave_base)
if(SEQWEAVE_CUDA)
  target_sources(seqweave_device
    PRIVATE cuda/context.cpp cuda/driver.cpp cuda/green_context.cpp cuda/queue.cpp cuda/trace.cpp)
  target_link_libraries(seqweave_device PUBLIC CUDA::cudart_static ${CMAKE_DL_LIBS})
else()
  target_sources(seqweave_device PRIVATE cuda/absent.cpp)
endif()
