#include "kernels/gpu/schedule.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <queue>
#include <tuple>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"

namespace seqweave::kernels::gpu {
namespace {

// Times are in units of what one block takes for one piece of keys.

/// What starting and finishing a tile costs.
constexpr std::int64_t kTileOverhead = 2;

/// Entry i is the number of pieces in the key runs before run i.
std::vector<std::int64_t> count_pieces(const std::vector<KeyRun>& keys) {
  std::vector<std::int64_t> before(keys.size() + 1);
  for (std::size_t index = 0; index < keys.size(); ++index) {
    before[index + 1] = before[index] + ceil_div(keys[index].rows, kPieceRows);
  }
  return before;
}

std::int64_t time_of(std::int64_t steps, const Variant& variant) {
  return steps * variant.step_pieces + kTileOverhead;
}

/// A query run with the length of its list.
struct Job {
  const QueryRun* run;
  std::int64_t pieces;
  double head_mean_pieces = 0;

  int steps(const Variant& variant) const {
    return static_cast<int>(std::max<std::int64_t>(1, ceil_div(pieces, variant.step_pieces)));
  }
};

std::int64_t total_time(std::span<const Job> jobs, const Variant& variant) {
  std::int64_t total = 0;
  for (const Job& job : jobs) {
    total += ceil_div(job.run->rows, variant.tile_rows) * time_of(job.steps(variant), variant);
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

/// `rows` of the run's queries from `first` on.
QueryRun slice(QueryRun run, int first, int rows, int head_dim) {
  const auto advance = [](std::int64_t& position, std::int64_t distance) {
    if (position != kNone) {
      position += distance;
    }
  };
  const std::int64_t state_floats = std::int64_t{first} * (head_dim + kStateExtraFloats);
  run.rows = rows;
  run.query_row += first;
  run.output_row += first;
  advance(run.lse_row, first);
  advance(run.state_in, state_floats);
  advance(run.state_out, state_floats);
  return run;
}

/// Plays out how blocks will take tiles, and cuts a tile where it would pass the time by which all
/// blocks can finish. The rest of it goes to the next free block.
class Dealer {
 public:
  Dealer(const Variant& variant, int blocks, std::int64_t total,
         std::span<const std::int64_t> pieces_before)
      : schedule_{.variant = variant},
        pieces_before_(pieces_before),
        free_times_({}, std::vector<std::int64_t>(blocks)),
        // Each block is likely to get one extra part.
        deadline_(ceil_div(total, blocks) + kTileOverhead + variant.step_pieces),
        slot_limit_(kSlotsPerBlock * blocks) {}

  void deal(const QueryRun& queries, int steps) {
    const std::size_t first_part = schedule_.tiles.size();
    int parts = 0;
    for (int done = 0; done < steps; ++parts) {
      const std::int64_t start = free_times_.top();
      const bool may_cut = schedule_.slots + parts + 2 <= slot_limit_;
      const int taken = may_cut ? steps_to_take(start, steps - done, steps) : steps - done;
      free_times_.pop();
      free_times_.push(start + time_of(taken, schedule_.variant));
      Tile& tile = schedule_.tiles.emplace_back(Tile{.queries = queries, .steps = taken});
      if (done > 0) {
        skip_steps(tile, done);
      }
      done += taken;
      // The device counts the steps of a dynamic mask, so its parts are whole runs to choose from.
      if (queries.mask_row != kNone) {
        tile.skipped_rows = 0;
        tile.queries.keys_end = done < steps ? run_at(queries, done) : queries.keys_end;
      }
    }
    if (parts > 1) {
      for (int part = 0; part < parts; ++part) {
        schedule_.tiles[first_part + part].part = {part, parts, schedule_.slots};
      }
      schedule_.slots += parts;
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

  void skip_steps(Tile& tile, int steps) const {
    const std::int32_t run = run_at(tile.queries, steps);
    tile.skipped_rows = static_cast<std::int32_t>(
        (piece_at(tile.queries, steps) - pieces_before_[run]) * kPieceRows);
    tile.queries.keys_begin = run;
  }

  Schedule schedule_;
  std::span<const std::int64_t> pieces_before_;
  std::priority_queue<std::int64_t, std::vector<std::int64_t>, std::greater<>> free_times_;
  std::int64_t deadline_;
  int slot_limit_;
};

}  // namespace

Schedule make_schedule(const AttentionWork& work, std::span<const Variant> variants,
                       int processors) {
  const std::vector<std::int64_t> pieces_before = count_pieces(work.keys);
  std::vector<Job> jobs;
  jobs.reserve(work.queries.size());
  for (const QueryRun& run : work.queries) {
    jobs.push_back({&run, pieces_before[run.keys_end] - pieces_before[run.keys_begin]});
  }
  const Variant& variant = choose_variant(work, jobs, variants);
  order_by_head(jobs);

  Dealer dealer(variant, processors * variant.blocks_per_processor, total_time(jobs, variant),
                pieces_before);
  for (const Job& job : jobs) {
    for (int first = 0; first < job.run->rows; first += variant.tile_rows) {
      const int rows = std::min(variant.tile_rows, job.run->rows - first);
      dealer.deal(slice(*job.run, first, rows, work.head_dim), job.steps(variant));
    }
  }
  return std::move(dealer).finish();
}

}  // namespace seqweave::kernels::gpu
