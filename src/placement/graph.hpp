#pragma once

#include "placement/mask_set.hpp"

namespace seqweave::placement {

/// The masks as a hypergraph. A unit is a run of positions that stays on one rank. A net is those
/// keys of one pattern that the same units attend to, so a rank fetches all of it or none.
struct Graph {
  struct Holding {
    std::int32_t set;  ///< A net or an island.
    std::int32_t tokens;
  };
  struct Unit {
    std::int64_t tokens = 0;
    std::int64_t work = 0;  ///< Scaled, so that all units together have about `kTotalWork`.
    std::vector<std::int32_t> reads;  ///< The nets that its queries attend to.
    std::vector<Holding> holds;       ///< The nets that its keys are in.
    std::vector<Holding> islands;     ///< Those that its tokens are in.
  };
  struct Net {
    std::int32_t pattern = 0;
    std::int64_t tokens = 0;
    std::vector<std::int32_t> readers;
  };

  static constexpr std::int64_t kTotalWork = std::int64_t{1} << 30;

  std::int64_t tokens = 0;
  std::vector<Unit> units;
  std::vector<Net> nets;
  std::vector<std::int32_t> island_patterns;  ///< By island.
  std::vector<double> weights;                ///< By pattern; they add up to 1.
  std::int64_t links = 0;                     ///< All reads and holdings.

  /// Units are the leader's query blocks: cut to at most `most_unit_tokens`, and joined where there
  /// are too many. Takes the heaviest patterns, as many as a search for `ranks` can afford.
  Graph(const MaskSet& set, std::int64_t most_unit_tokens, int ranks);

  int size() const { return static_cast<int>(units.size()); }

  /// Turns a value for each unit into a value for each position.
  std::vector<std::int32_t> by_position(std::span<const std::int32_t> by_unit) const;
};

/// The rank of each unit.
using Owners = std::vector<std::int32_t>;

}  // namespace seqweave::placement
