#pragma once

#include <span>
#include <vector>

#include "kernels/gpu/tile.hpp"
#include "kernels/gpu/variant.hpp"

// How work becomes a list of tiles. Nothing here needs a GPU.

namespace seqweave::kernels::gpu {

struct Schedule {
  Variant variant;
  std::vector<Tile> tiles;  ///< Each block takes the next one when it is free.
  int slots = 0;            ///< How many of them are parts, each with a slot for its result.
};

/// A schedule has at most this many slots for each resident block.
constexpr int kSlotsPerBlock = 2;

/// Chooses the variant that wastes the least on this work, orders its tiles, and splits along the
/// keys those that would leave other blocks idle.
Schedule make_schedule(const AttentionWork& work, std::span<const Variant> variants,
                       int processors);

}  // namespace seqweave::kernels::gpu
