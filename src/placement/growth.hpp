#pragma once

#include "placement/graph.hpp"
#include "placement/random.hpp"

namespace seqweave::placement {

/// Halves the units again and again. A half grows from one unit, always by the unit that adds the
/// fewest keys to those already wanted. With `vary`, each halving weighs the patterns at random and
/// may begin anywhere, which gives parts of other shapes.
Owners grow_parts(const Graph& graph, int ranks, bool vary, Random& random);

/// The same for the units of some ranks, which are sorted. The other units stay.
Owners regrow_parts(const Graph& graph, Owners owners, std::span<const int> ranks, bool vary,
                    Random& random);

}  // namespace seqweave::placement
