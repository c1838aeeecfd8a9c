seqweave_layer(machine SOURCES calibration.cpp detect.cpp nvml.cpp pci_tree.cpp
  USES seqweave_topology seqweave_transport ${CMAKE_DL_LIBS})
if(SEQWEAVE_CUDA)
  target_sources(seqweave_machine PRIVATE cuda/gpus.cpp)
else()
  target_sources(seqweave_machine PRIVATE cuda/absent.cpp)
endif()
