# What a rank and its router have in common. Apart, so that the router links no kernels.
seqweave_layer(lanes
  SOURCES board.cpp memories.cpp small_downloads.cpp transfers.cpp router/orders.cpp
  USES seqweave_transport)

seqweave_layer(runtime
  SOURCES call.cpp courier.cpp executor.cpp introductions.cpp membership.cpp network_lane.cpp
          ordering.cpp peer_check.cpp prediction_work.cpp program.cpp series.cpp
          transfer_events.cpp watchdog.cpp workspace.cpp router/process.cpp router/router.cpp
  USES seqweave_lanes seqweave_plan seqweave_kernels)

add_executable(seqweave_router router/dispatcher.cpp router/main.cpp)
target_link_libraries(seqweave_router PRIVATE seqweave_lanes)
set_target_properties(seqweave_router PROPERTIES
  OUTPUT_NAME seqweave-router RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
seqweave_settings(seqweave_router)
add_dependencies(seqweave_runtime seqweave_router)
