#pragma once

#include "planner/rounds.hpp"

namespace seqweave::planner {

/// Moves and swaps planes between rounds, so that workers wait less for each other and each round
/// hides the transfers of its neighbours. That matters only where a worker has few, unequal planes.
void smooth_pipeline(const Problem& problem, const Nodes& nodes, const Assignment& assignment,
                     std::vector<Planes>& rounds);

}  // namespace seqweave::planner
