#pragma once

#include "placement/anneal.hpp"

namespace seqweave::placement {

/// A few good placements. The effort is counted in memory accesses, never in time, so that
/// every machine finds the same.
std::vector<Candidate> search(const Graph& graph, const Tariff& tariff);

}  // namespace seqweave::placement
