#include "kernels/gpu/schedule.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <numbers>
#include <tuple>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "device/cuda/driver.hpp"

namespace seqweave::kernels::gpu {
namespace {

using device::cuda::check;

/// What starting and finishing a tile costs, in pieces of keys.
constexpr double kTileOverheadPieces = 2;

/// A query run on its way to a place in the schedule.
struct Job {
  const QueryRun* run;
  std::int64_t pieces;
  double head_mean_pieces = 0;
  double start = 0;  ///< In the time that one block takes for one piece.

  std::int64_t tiles(const Variant& variant) const {
    return ceil_div(run->rows, variant.tile_rows);
  }
  std::int64_t steps(const Variant& variant) const {
    return std::max<std::int64_t>(1, ceil_div(pieces, variant.step_pieces));
  }
  double tile_time(const Variant& variant) const {
    return static_cast<double>(steps(variant) * variant.step_pieces) + kTileOverheadPieces;
  }
  double time(const Variant& variant) const {
    return static_cast<double>(tiles(variant)) * tile_time(variant);
  }
};

std::vector<Job> list_jobs(const AttentionWork& work) {
  std::vector<std::int64_t> pieces_before(work.keys.size() + 1);
  for (std::size_t index = 0; index < work.keys.size(); ++index) {
    pieces_before[index + 1] = pieces_before[index] + ceil_div(work.keys[index].rows, kPieceRows);
  }
  std::vector<Job> jobs;
  jobs.reserve(work.queries.size());
  for (const QueryRun& run : work.queries) {
    jobs.push_back({&run, pieces_before[run.keys_end] - pieces_before[run.keys_begin]});
  }
  return jobs;
}

double estimate_duration(std::span<const Job> jobs, const Variant& variant, int processors) {
  std::int64_t tiles = 0;
  double total = 0;
  double longest = 0;
  for (const Job& job : jobs) {
    tiles += job.tiles(variant);
    total += job.time(variant);
    longest = std::max(longest, job.tile_time(variant));
  }
  const std::int64_t waves =
      ceil_div(tiles, std::int64_t{processors} * variant.blocks_per_processor);
  const double busiest =
      std::max(longest, total * static_cast<double>(waves) / static_cast<double>(tiles));
  return busiest * variant.tile_rows * variant.blocks_per_processor / variant.speed;
}

const Variant& choose_variant(const AttentionWork& work, std::span<const Job> jobs,
                              std::span<const Variant> variants, int processors) {
  const Variant* best = nullptr;
  std::pair<int, double> best_rank{std::numeric_limits<int>::max(), 0};
  for (const Variant& variant : variants) {
    if (variant.type != work.type || variant.channels < work.head_dim) {
      continue;
    }
    const std::pair rank{variant.channels,
                         jobs.empty() ? 0 : estimate_duration(jobs, variant, processors)};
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
/// within a head the longest lists.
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
    return std::tuple(-job.head_mean_pieces, job.run->batch, job.run->head, -job.pieces);
  });
}

/// Moves forward the jobs that would otherwise still run when the other blocks have finished.
void advance_stragglers(std::vector<Job>& jobs, const Variant& variant, int blocks) {
  // A tile that runs apart from its head misses L2, and so takes longer than its steps say.
  constexpr double kMargin = 2;
  double end = 0;
  for (Job& job : jobs) {
    job.start = end;
    end += job.time(variant) / blocks;
  }
  for (Job& job : jobs) {
    job.start = std::min(job.start, end - kMargin * job.tile_time(variant));
  }
  std::ranges::stable_sort(jobs, {}, &Job::start);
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

std::vector<Tile> cut_tiles(std::span<const Job> jobs, const Variant& variant, int head_dim) {
  std::vector<Tile> tiles;
  for (const Job& job : jobs) {
    for (int first = 0; first < job.run->rows; first += variant.tile_rows) {
      const int rows = std::min(variant.tile_rows, job.run->rows - first);
      tiles.push_back(
          {slice(*job.run, first, rows, head_dim), static_cast<std::int32_t>(job.steps(variant))});
    }
  }
  return tiles;
}

}  // namespace

std::vector<Variant> load(std::span<const Variant> variants) {
  const char* const action = "loading the attention kernel";
  std::vector<Variant> loaded(variants.begin(), variants.end());
  for (Variant& variant : loaded) {
    check(cudaFuncSetAttribute(variant.entry, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               variant.shared_bytes),
          action);
    int resident = 0;
    check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, variant.entry, variant.threads,
                                                        variant.shared_bytes),
          action);
    if (resident < variant.blocks_per_processor) {
      // Fewer blocks hide less of each other's softmax. The factor is a guess.
      constexpr double kSlowdown = 0.75;
      variant.speed *= kSlowdown;
      variant.blocks_per_processor = std::max(resident, 1);
    }
  }
  return loaded;
}

StridedRows strided_rows(const Tensor& tensor) {
  const auto stride_bytes = [&](std::size_t axis) {
    return tensor.shape[axis] > 1 ? tensor.strides[axis] * element_bytes(tensor.type) : 0;
  };
  return {static_cast<std::byte*>(tensor.data), stride_bytes(0), stride_bytes(1), stride_bytes(2)};
}

Schedule::Schedule(const AttentionWork& work, std::span<const Variant> variants, int processors,
                   device::Context& context) {
  std::vector<Job> jobs = list_jobs(work);
  variant_ = choose_variant(work, jobs, variants, processors);
  if (jobs.empty()) {
    return;
  }
  order_by_head(jobs);
  advance_stragglers(jobs, variant_, processors * variant_.blocks_per_processor);
  std::vector<Tile> tiles = cut_tiles(jobs, variant_, work.head_dim);
  problem_.tile_count = static_cast<int>(tiles.size());
  problem_.head_dim = work.head_dim;

  // The counter lives in a spare entry, which saves an upload.
  tiles.emplace_back();
  tiles_ = context.upload(tiles);
  auto* table = reinterpret_cast<Tile*>(tiles_.get());
  problem_.tiles = table;
  problem_.tiles_claimed = reinterpret_cast<std::uint32_t*>(&table[problem_.tile_count].steps);
  if (!work.keys.empty()) {
    keys_ = context.upload(work.keys);
    problem_.keys = reinterpret_cast<const KeyRun*>(keys_.get());
  }
}

Problem Schedule::problem(const AttentionTensors& tensors) const {
  Problem problem = problem_;
  problem.scale = tensors.scale;
  problem.scale_log2 = static_cast<float>(tensors.scale * std::numbers::log2e);
  problem.states = tensors.states;
  problem.valid = tensors.valid;
  for (std::size_t set = 0; set < kTensorSets; ++set) {
    problem.outputs[set] = strided_rows(tensors.sets[set].output);
    problem.lses[set] = strided_rows(tensors.sets[set].lse);
  }
  return problem;
}

void Schedule::launch(void* parameter, device::Queue& queue) const {
  const int blocks =
      std::min(problem_.tile_count, queue.processors() * variant_.blocks_per_processor);
  check(cudaLaunchKernel(variant_.entry, dim3(blocks), dim3(variant_.threads), &parameter,
                         variant_.shared_bytes, static_cast<cudaStream_t>(queue.stream())),
        "launching the attention kernel");
}

}  // namespace seqweave::kernels::gpu
