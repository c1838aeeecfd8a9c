seqweave_layer(planner
  SOURCES assignment.cpp attend_table.cpp inputs.cpp planner.cpp residency.cpp results.cpp
          routing.cpp schedule.cpp writer.cpp
  USES seqweave_plan)
