seqweave_layer(planner
  SOURCES assignment.cpp attend_table.cpp balancer.cpp coding.cpp cuts.cpp direct.cpp gateways.cpp
          hybrid.cpp inputs.cpp mesh.cpp parcels.cpp patches.cpp pipeline.cpp planner.cpp
          prediction.cpp residency.cpp results.cpp ring.cpp rounds.cpp routing.cpp shelves.cpp
          staging.cpp tiling.cpp torus.cpp traffic.cpp writer.cpp
  USES seqweave_plan)
