#pragma once

#include "planner/schedule.hpp"
#include "topology/data.hpp"

// Times that a plan cannot beat: those of its busiest rank's arithmetic and of its busiest link.
// They cost far less than writing the plan.

namespace seqweave::choice {

double least_seconds(const Problem& problem, const Fabric& fabric, const TopologyData& topology,
                     const planner::Schedule& schedule);

/// A ring's schedule grows with the square of the ranks, so its bound does without.
double least_ring_seconds(const Problem& problem, const Fabric& fabric,
                          const TopologyData& topology);

/// Of any plan on the first `ranks` ranks, even if nothing had to move.
double least_arithmetic_seconds(const Problem& problem, const TopologyData& topology, int ranks);

}  // namespace seqweave::choice
