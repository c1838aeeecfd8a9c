#pragma once

#include <array>
#include <vector>

#include "kernels/gpu/tile.hpp"

// Which tiles a block takes together, and which keys it can load once for both. Nothing here needs
// a GPU.

namespace seqweave::kernels::gpu {

struct Pair {
  /// Each is at most a tile high. The second has no rows if the first was left over.
  std::array<QueryRun, 2> queries;
  /// Both lists begin with this many equal pieces. Under a dynamic mask, the device finds them.
  /// Where the lists differ, these go backwards, so that each pass over a head's keys starts with
  /// those that the last left in L2.
  std::int64_t common_pieces = 0;
};

struct Pairing {
  std::vector<Pair> pairs;
  std::vector<KeyRun> keys;  ///< The pairs' lists. Each has the same pieces as before.
};

/// Pairs the tiles of a run with each other, and those that remain with their neighbours in the
/// work: queries that lie side by side tend to keep the same keys.
Pairing pair_tiles(const AttentionWork& work, int tile_rows);

}  // namespace seqweave::kernels::gpu
