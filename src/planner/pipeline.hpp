#pragma once

#include "planner/rounds.hpp"

namespace seqweave::planner {

/// Moves and swaps patches between rounds, so that workers wait less for each other and each round
/// hides the transfers of its neighbours. That matters only where a worker has few, unequal
/// patches. With islands it also spreads each worker's rows, to keep its workspace small.
void smooth_pipeline(const Problem& problem, const Nodes& nodes, const Deal& deal,
                     std::vector<Round>& rounds);

}  // namespace seqweave::planner
