seqweave_layer(runtime
  SOURCES board.cpp courier.cpp executor.cpp introductions.cpp membership.cpp network_lane.cpp
          ordering.cpp peer_check.cpp prediction_work.cpp program.cpp transfers.cpp watchdog.cpp
          workspace.cpp
  USES seqweave_plan seqweave_kernels seqweave_transport)
