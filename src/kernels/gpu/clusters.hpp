#pragma once

#include <optional>
#include <span>
#include <vector>

#include "kernels/gpu/tile.hpp"
#include "kernels/gpu/variant.hpp"

// Whether blocks run as clusters of two, and which tiles those take. Nothing here needs a GPU.

namespace seqweave::kernels::gpu {

/// Pairs whole tiles that follow each other and have one list; these share all their steps. The
/// rest pair up in their order. Returns nothing if single blocks would be faster, or under a
/// dynamic mask.
std::optional<std::vector<Tile>> pair_for_clusters(std::span<const Tile> tiles,
                                                   const Variant& variant, int processors);

}  // namespace seqweave::kernels::gpu
