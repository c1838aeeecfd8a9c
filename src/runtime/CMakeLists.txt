seqweave_layer(runtime
  SOURCES board.cpp executor.cpp membership.cpp program.cpp watchdog.cpp workspace.cpp
  USES seqweave_plan seqweave_kernels seqweave_transport)
