#include "kernels/gpu/clusters.hpp"

#include <algorithm>

#include "kernels/gpu/dealer.hpp"

namespace seqweave::kernels::gpu {
namespace {

/// What loading their keys together saves two blocks, on a card that is at its power limit.
constexpr double kJointSaving = 0.04;

bool have_one_list(const QueryRun& one, const QueryRun& other) {
  return one.batch == other.batch && one.head == other.head && one.keys_begin == other.keys_begin &&
         one.keys_end == other.keys_end;
}

std::vector<Tile> pair_equals(std::span<const Tile> tiles) {
  std::vector<Tile> pairs;
  pairs.reserve(tiles.size() + 1);
  const Tile* waiting = nullptr;
  for (std::size_t index = 0; index < tiles.size(); ++index) {
    const Tile& tile = tiles[index];
    if (index + 1 < tiles.size() && have_one_list(tile.queries, tiles[index + 1].queries)) {
      pairs.emplace_back(tile).shared_steps = tile.steps;
      pairs.emplace_back(tiles[++index]).shared_steps = tile.steps;
    } else if (waiting == nullptr) {
      waiting = &tile;
    } else {
      pairs.insert(pairs.end(), {*waiting, tile});
      waiting = nullptr;
    }
  }
  if (waiting != nullptr) {
    pairs.insert(pairs.end(), {*waiting, kFiller});
  }
  return pairs;
}

}  // namespace

std::optional<std::vector<Tile>> pair_for_clusters(std::span<const Tile> tiles,
                                                   const Variant& variant, int processors) {
  const auto is_dynamic = [](const Tile& tile) { return tile.queries.mask_row != kNone; };
  if (variant.claimants(processors) == 0 || std::ranges::any_of(tiles, is_dynamic)) {
    return std::nullopt;
  }
  std::vector<Tile> pairs = pair_equals(tiles);
  double singly = 0;
  for (const Tile& tile : tiles) {
    singly += static_cast<double>(time_of({&tile, 1}, variant));
  }
  double in_pairs = 0;
  for (std::size_t first = 0; first < pairs.size(); first += 2) {
    const double saving = pairs[first].shared_steps > 0 ? kJointSaving : 0;
    in_pairs += (1 - saving) * static_cast<double>(time_of({&pairs[first], 2}, variant));
  }
  if (in_pairs * processors * variant.blocks_per_processor >=
      singly * variant.claimants(processors)) {
    return std::nullopt;
  }
  return pairs;
}

}  // namespace seqweave::kernels::gpu
