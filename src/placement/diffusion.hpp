#pragma once

#include "placement/graph.hpp"
#include "placement/random.hpp"

namespace seqweave::placement {

/// Halves the units again and again along flat borders, which growth seldom finds among windows of
/// several dimensions. Heat spreads from a half through shared keys, and the warmer units become
/// the next half, so the border shrinks like a soap film. Each halving spreads it about `passes`
/// times, and a pass reads each net of each unit twice.
Owners diffuse_parts(const Graph& graph, int ranks, std::int64_t passes, Random& random);

}  // namespace seqweave::placement
