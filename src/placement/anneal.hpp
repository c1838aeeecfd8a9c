#pragma once

#include "placement/graph.hpp"
#include "placement/random.hpp"
#include "placement/tariff.hpp"

namespace seqweave::placement {

struct Candidate {
  Owners owners;
  std::int64_t excess = 0;  ///< How far the ranks' tokens and work lie outside their bounds.
  double objective = 0;

  bool better_than(const Candidate& other) const {
    return std::pair(excess, objective) < std::pair(other.excess, other.objective);
  }
};

/// Tries `steps` random moves and swaps of units, and returns the best placement that it met. It
/// first brings the ranks into balance and never leaves it.
Candidate anneal(const Graph& graph, const Tariff& tariff, Owners owners, std::int64_t steps,
                 Random& random);

}  // namespace seqweave::placement
