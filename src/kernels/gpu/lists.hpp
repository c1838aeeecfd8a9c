#pragma once

#include <span>
#include <vector>

#include "kernels/gpu/tile.hpp"

// Where the key lists of a dynamic mask go, and when their tiles run. Nothing here needs a GPU.

namespace seqweave::kernels::gpu {

/// Consecutive entries of a table.
struct Entries {
  std::int32_t begin = 0;
  std::int32_t end = 0;

  constexpr int size() const { return end - begin; }
  constexpr bool operator==(const Entries&) const = default;
};

constexpr int kMostCohortTiles = 1024;

/// Tiles whose lists fit the area together, and so share a launch.
struct Batch {
  Entries tiles;
  Entries cohorts;
};

struct Lists {
  std::vector<Entries> candidates;  ///< By tile: all the key runs that it might attend to.
  /// Tiles of one head and batch, which the device orders once it knows their lengths.
  std::vector<Entries> cohorts;
  std::vector<Batch> batches;
};

/// Points each tile's `keys_begin` at room for all its candidates, among `capacity` runs. `wave`
/// tiles run at once, and no batch or cohort parts the `block_tiles` that a block takes together.
Lists lay_out_lists(std::span<Tile> tiles, std::int64_t capacity, int wave, int block_tiles);

}  // namespace seqweave::kernels::gpu
