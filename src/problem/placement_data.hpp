#pragma once

#include <cstdint>
#include <vector>

#include "seqweave/placement.hpp"

namespace seqweave {

struct PlacementData {
  std::vector<std::int32_t> tokens;  ///< A permutation: rank 0's model-order tokens, then rank 1's.
  std::vector<std::int64_t> edges;   ///< Where each rank's tokens begin, and where the last end.
  std::uint64_t hash = 0;
};

/// Computes the hash.
Placement finish_placement(PlacementData data);

}  // namespace seqweave
