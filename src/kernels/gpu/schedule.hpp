#pragma once

#include <span>
#include <vector>

#include "kernels/gpu/tile.hpp"
#include "kernels/gpu/variant.hpp"

// How work becomes a list of tiles. Nothing here needs a GPU.

namespace seqweave::kernels::gpu {

struct Schedule {
  Variant variant;
  std::vector<Tile> tiles;   ///< Each block takes the next one, or pair, when it is free.
  int slots = 0;             ///< How many of them are parts, each with a slot for its result.
  std::vector<KeyRun> keys;  ///< The tiles' lists: the work's, reordered where a block takes pairs.
};

/// A schedule has at most this many slots for each tile that runs at once.
constexpr int kSlotsPerTile = 2;

/// Chooses the variant that wastes the least on this work, orders its tiles, and splits along the
/// keys those that would leave other blocks idle. If clusters are allowed, it uses them where they
/// pay.
Schedule make_schedule(AttentionWork work, std::span<const Variant> variants, int processors,
                       bool clusters_allowed = false);

}  // namespace seqweave::kernels::gpu
