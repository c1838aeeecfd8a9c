#include "kernels/gpu/schedule.hpp"

#include <algorithm>
#include <iterator>
#include <limits>
#include <map>
#include <tuple>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "kernels/gpu/clusters.hpp"
#include "kernels/gpu/dealer.hpp"
#include "kernels/gpu/pairs.hpp"
#include "kernels/gpu/runs.hpp"

namespace seqweave::kernels::gpu {
namespace {

/// Entry i is the number of pieces in the key runs before run i.
std::vector<std::int64_t> count_pieces(const std::vector<KeyRun>& keys) {
  std::vector<std::int64_t> before(keys.size() + 1);
  for (std::size_t index = 0; index < keys.size(); ++index) {
    before[index + 1] = before[index] + pieces_of(keys[index]);
  }
  return before;
}

std::int64_t pieces_in(const QueryRun& run, std::span<const std::int64_t> pieces_before) {
  return pieces_before[run.keys_end] - pieces_before[run.keys_begin];
}

int steps_of(std::int64_t pieces, const Variant& variant) {
  return static_cast<int>(std::max<std::int64_t>(1, ceil_div(pieces, variant.step_pieces)));
}

/// A query run with the length of its list, or a pair with its first run and its time.
struct Job {
  const QueryRun* run;
  std::int64_t pieces;
  const Pair* pair = nullptr;
  double head_mean_pieces = 0;
};

std::int64_t total_time(std::span<const Job> jobs, const Variant& variant) {
  std::int64_t total = 0;
  for (const Job& job : jobs) {
    total += ceil_div(job.run->rows, variant.tile_rows) *
             (time_of_steps(steps_of(job.pieces, variant), 0, variant.step_pieces) + kTileOverhead);
  }
  return total;
}

const Variant& choose_variant(const AttentionWork& work, std::span<const Job> jobs,
                              std::span<const Variant> variants) {
  const Variant* best = nullptr;
  std::pair<int, double> best_rank{std::numeric_limits<int>::max(), 0};
  for (const Variant& variant : variants) {
    if (variant.type != work.type || variant.channels < work.head_dim) {
      continue;
    }
    const std::pair rank{variant.channels,
                         total_time(jobs, variant) * variant.tile_rows / variant.speed};
    if (rank < best_rank) {
      best = &variant;
      best_rank = rank;
    }
  }
  if (best == nullptr || work.head_dim <= 0 || work.head_dim % 8 != 0) {
    fail(
        "attention on {} with head_dim {} cannot run on a GPU; expected bfloat16 or float16, and a "
        "multiple of 8 up to 128",
        to_string(work.type), work.head_dim);
  }
  return *best;
}

/// Keeps each head together, so that its keys stay in L2. Heads with long lists go first, and
/// within a head the longest lists. Queries that share a list follow each other.
void order_by_head(std::vector<Job>& jobs) {
  struct Totals {
    double rows = 0;
    double row_pieces = 0;
  };
  std::map<std::pair<int, int>, Totals> heads;
  for (const Job& job : jobs) {
    Totals& head = heads[{job.run->batch, job.run->head}];
    head.rows += job.run->rows;
    head.row_pieces += static_cast<double>(job.pieces * job.run->rows);
  }
  for (Job& job : jobs) {
    const Totals& head = heads[{job.run->batch, job.run->head}];
    job.head_mean_pieces = head.row_pieces / head.rows;
  }
  std::ranges::stable_sort(jobs, {}, [](const Job& job) {
    return std::tuple(-job.head_mean_pieces, job.run->batch, job.run->head, -job.pieces,
                      job.run->keys_begin);
  });
}

std::vector<Tile> list_tiles(std::vector<Job> jobs, const Variant& variant, int head_dim) {
  order_by_head(jobs);
  std::vector<Tile> tiles;
  for (const Job& job : jobs) {
    for (int first = 0; first < job.run->rows; first += variant.tile_rows) {
      const int rows = std::min(variant.tile_rows, job.run->rows - first);
      tiles.push_back({.queries = slice(*job.run, first, rows, head_dim),
                       .steps = steps_of(job.pieces, variant)});
    }
  }
  return tiles;
}

Schedule schedule_pairs(Pairing pairing, const Variant& variant, int processors) {
  const std::vector<std::int64_t> pieces_before = count_pieces(pairing.keys);
  const auto tiles_of = [&](const Pair& pair) {
    std::array<Tile, 2> tiles;
    std::ranges::transform(pair.queries, tiles.begin(), [&](const QueryRun& queries) {
      return Tile{.queries = queries,
                  .steps = steps_of(pieces_in(queries, pieces_before), variant),
                  .shared_steps = static_cast<int>(pair.common_pieces / variant.step_pieces)};
    });
    return tiles;
  };
  std::vector<Job> jobs;
  jobs.reserve(pairing.pairs.size());
  for (const Pair& pair : pairing.pairs) {
    jobs.push_back(
        {.run = pair.queries.data(), .pieces = time_of(tiles_of(pair), variant), .pair = &pair});
  }
  order_by_head(jobs);
  std::vector<Tile> tiles;
  tiles.reserve(2 * jobs.size());
  for (const Job& job : jobs) {
    std::ranges::copy(tiles_of(*job.pair), std::back_inserter(tiles));
  }
  Schedule schedule = deal_tiles(tiles, variant, processors, pieces_before);
  schedule.keys = std::move(pairing.keys);
  return schedule;
}

}  // namespace

Schedule make_schedule(AttentionWork work, std::span<const Variant> variants, int processors,
                       bool clusters_allowed) {
  const std::vector<std::int64_t> pieces_before = count_pieces(work.keys);
  std::vector<Job> jobs;
  jobs.reserve(work.queries.size());
  for (const QueryRun& run : work.queries) {
    jobs.push_back({.run = &run, .pieces = pieces_in(run, pieces_before)});
  }
  Variant variant = choose_variant(work, jobs, variants);
  if (variant.block_tiles > 1) {
    return schedule_pairs(pair_tiles(work, variant.tile_rows), variant, processors);
  }
  const std::vector<Tile> tiles = list_tiles(std::move(jobs), variant, work.head_dim);
  const auto pairs = clusters_allowed && variant.cluster_blocks > 1
                         ? pair_for_clusters(tiles, variant, processors)
                         : std::nullopt;
  if (!pairs) {
    variant.cluster_blocks = 1;
  }
  Schedule schedule = deal_tiles(pairs ? *pairs : tiles, variant, processors, pieces_before);
  schedule.keys = std::move(work.keys);
  return schedule;
}

}  // namespace seqweave::kernels::gpu
