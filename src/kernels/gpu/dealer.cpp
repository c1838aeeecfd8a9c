#include "kernels/gpu/dealer.hpp"

#include <algorithm>
#include <cmath>
#include <queue>

#include "base/arithmetic.hpp"

namespace seqweave::kernels::gpu {
namespace {

class Dealer {
 public:
  Dealer(const Variant& variant, int processors, std::int64_t total,
         std::span<const std::int64_t> pieces_before)
      : schedule_{.variant = variant},
        pieces_before_(pieces_before),
        free_times_({}, std::vector<std::int64_t>(variant.claimants(processors))),
        // Each block is likely to get one extra part.
        deadline_(ceil_div(total, std::ssize(free_times_)) + kTileOverhead + variant.step_pieces),
        slot_limit_(kSlotsPerTile * processors * variant.tiles_per_processor()) {}

  /// `tiles` are whole, and are taken together.
  void deal(std::span<const Tile> tiles) {
    const int steps = std::ranges::max(tiles, {}, &Tile::steps).steps;
    const std::size_t first_part = schedule_.tiles.size();
    for (int done = 0, parts = 0; done < steps; ++parts) {
      const std::int64_t start = free_times_.top();
      const bool may_cut = schedule_.slots + (parts + 2) * std::ssize(tiles) <= slot_limit_;
      const int taken = may_cut ? steps_to_take(start, steps - done, steps) : steps - done;
      for (const Tile& tile : tiles) {
        Tile& part = schedule_.tiles.emplace_back(cut(tile, done, taken));
        // The blocks of a cluster keep in step. Past the end of a list, pieces are empty.
        part.steps = schedule_.variant.cluster_blocks > 1 ? taken : part.steps;
      }
      free_times_.pop();
      free_times_.push(start +
                       time_of(std::span(schedule_.tiles).last(tiles.size()), schedule_.variant));
      done += taken;
    }
    for (std::size_t side = 0; side < tiles.size(); ++side) {
      number_parts(first_part + side, tiles.size());
    }
  }

  Schedule finish() && { return std::move(schedule_); }

 private:
  int steps_to_take(std::int64_t start, int left, int whole) const {
    // Joining costs about a step for each part, so parts much shorter than the root of the whole
    // gain nothing. Nor does a cut that saves less than the error of these estimates.
    constexpr std::int64_t kFewestSteps = 4;
    constexpr std::int64_t kPrecision = 200;
    const int step_time = schedule_.variant.step_pieces;
    const auto fewest = std::max(kFewestSteps, static_cast<std::int64_t>(std::sqrt(whole)));
    const std::int64_t fitting = std::max(fewest, (deadline_ - start - kTileOverhead) / step_time);
    const bool worth_cutting =
        left - fitting >= std::max(fewest, deadline_ / kPrecision / step_time);
    return worth_cutting ? static_cast<int>(fitting) : left;
  }

  std::int64_t piece_at(const QueryRun& queries, int step) const {
    return pieces_before_[queries.keys_begin] + std::int64_t{step} * schedule_.variant.step_pieces;
  }

  std::int32_t run_at(const QueryRun& queries, int step) const {
    const auto after = std::ranges::upper_bound(pieces_before_, piece_at(queries, step));
    return static_cast<std::int32_t>(after - 1 - pieces_before_.begin());
  }

  /// Up to `steps` of the tile's, from `first` on. Past its end, a filler.
  Tile cut(Tile tile, int first, int steps) const {
    if (first >= tile.steps) {
      return kFiller;
    }
    const QueryRun whole = tile.queries;
    const bool last = first + steps >= tile.steps;
    tile.steps = std::min(steps, tile.steps - first);
    tile.shared_steps = std::clamp(tile.shared_steps - first, 0, steps);
    if (first > 0) {
      tile.queries.keys_begin = run_at(whole, first);
      tile.skipped_rows = static_cast<std::int32_t>(
          (piece_at(whole, first) - pieces_before_[tile.queries.keys_begin]) * kPieceRows);
    }
    // The device counts the steps of a dynamic mask, so its parts are whole runs to choose from.
    if (whole.mask_row != kNone) {
      tile.skipped_rows = 0;
      tile.queries.keys_end = last ? whole.keys_end : run_at(whole, first + steps);
    }
    return tile;
  }

  /// The parts of a tile are every `stride`-th from `first` on, as far as those have queries.
  void number_parts(std::size_t first, std::size_t stride) {
    std::vector<Tile>& tiles = schedule_.tiles;
    int parts = 0;
    for (std::size_t at = first; at < tiles.size() && tiles[at].queries.rows > 0; at += stride) {
      ++parts;
    }
    if (parts > 1) {
      for (int part = 0; part < parts; ++part) {
        tiles[first + part * stride].part = {part, parts, schedule_.slots};
      }
      schedule_.slots += parts;
    }
  }

  Schedule schedule_;
  std::span<const std::int64_t> pieces_before_;
  std::priority_queue<std::int64_t, std::vector<std::int64_t>, std::greater<>> free_times_;
  std::int64_t deadline_;
  int slot_limit_;
};

}  // namespace

std::int64_t time_of(std::span<const Tile> tiles, const Variant& variant) {
  // A cluster's shared steps save power, which speeds up all blocks alike.
  const int shared_steps = variant.block_tiles > 1 ? tiles[0].shared_steps : 0;
  return time_of_steps(std::ranges::max(tiles, {}, &Tile::steps).steps, shared_steps,
                       variant.step_pieces) +
         kTileOverhead;
}

Schedule deal_tiles(std::span<const Tile> tiles, const Variant& variant, int processors,
                    std::span<const std::int64_t> pieces_before) {
  const std::size_t together = variant.claim_tiles();
  std::int64_t total = 0;
  for (std::size_t first = 0; first < tiles.size(); first += together) {
    total += time_of(tiles.subspan(first, together), variant);
  }
  Dealer dealer(variant, processors, total, pieces_before);
  for (std::size_t first = 0; first < tiles.size(); first += together) {
    dealer.deal(tiles.subspan(first, together));
  }
  return std::move(dealer).finish();
}

}  // namespace seqweave::kernels::gpu
