#pragma once

#include <functional>

#include "placement/graph.hpp"

namespace seqweave::placement {

using Units = std::span<std::int32_t>;

/// Sorts a set of units before it is cut in two.
using Arrange = std::function<void(Units)>;

/// Halves the units again and again, into parts of nearly equal bulk. Near ranks get near parts.
Owners halve(const Graph& graph, int ranks, const Arrange& arrange);

/// The same for the units of some ranks, which are sorted. The other units stay.
Owners halve_again(const Graph& graph, Owners owners, std::span<const int> ranks,
                   const Arrange& arrange);

/// Consecutive units for each rank.
Owners cut_in_order(const Graph& graph, int ranks);

}  // namespace seqweave::placement
