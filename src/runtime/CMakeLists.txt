seqweave_layer(runtime
  SOURCES board.cpp executor.cpp membership.cpp prediction_work.cpp program.cpp transfers.cpp
          watchdog.cpp workspace.cpp
  USES seqweave_plan seqweave_kernels seqweave_transport)
