seqweave_layer(planner
  SOURCES assignment.cpp attend_table.cpp hybrid.cpp inputs.cpp planner.cpp prediction.cpp
          residency.cpp results.cpp routing.cpp schedule.cpp traffic.cpp writer.cpp
          balancer.cpp mesh.cpp pipeline.cpp ring.cpp rounds.cpp
  USES seqweave_plan)
