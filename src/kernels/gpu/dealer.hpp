#pragma once

#include <span>

#include "kernels/gpu/schedule.hpp"

// Where tiles are split along the keys. Times are in units of what one block takes for one piece.

namespace seqweave::kernels::gpu {

/// What starting and finishing a tile costs.
constexpr std::int64_t kTileOverhead = 2;

/// Completes a pair whose other tile has no partner.
constexpr Tile kFiller{.queries = {}, .steps = 1};

/// The time of `tiles`, which are taken together.
std::int64_t time_of(std::span<const Tile> tiles, const Variant& variant);

/// Plays out how blocks will take the whole `tiles`, and cuts one where it would pass the time by
/// which all blocks can finish. The rest of it goes to the next free block. Entry i of
/// `pieces_before` is the number of pieces in the key runs before run i.
Schedule deal_tiles(std::span<const Tile> tiles, const Variant& variant, int processors,
                    std::span<const std::int64_t> pieces_before);

}  // namespace seqweave::kernels::gpu
