// The planner's figures against their targets. It needs no GPU, and its times are CPU time.
//
//   planning_benchmark [--windows FILE] [--only balance|bytes|orders|ranks|scatter|time|tokens]
//   planning_benchmark --once STRATEGY --ranks COUNT
//
// FILE, or else $SEQWEAVE_WINDOWS, is FastVideo's assets/mask_strategy_hunyuan.json.
// --once plans one dense layer and prints its entries, for a profiler to count instructions.

#include <fmt/format.h>
#include <malloc.h>

#include <charconv>
#include <cmath>
#include <cstdlib>
#include <ctime>
#include <limits>
#include <map>
#include <random>

#include "base/fail.hpp"
#include "benchmarks/heap.hpp"
#include "choice/choice.hpp"
#include "cli/windows_file.hpp"
#include "planner/hybrid.hpp"
#include "planner/planner.hpp"
#include "planner/traffic.hpp"
#include "verify/verify.hpp"

namespace seqweave::benchmarks {
namespace {

using masks::Extent;
using planner::Strategy;
using Windows = std::vector<Extent>;

constexpr Extent kGrid = {30, 48, 80};
constexpr Extent kTile = {6, 8, 8};
constexpr std::int64_t kTokens = kGrid[0] * kGrid[1] * kGrid[2];
constexpr Shape kShape = {.heads = 24, .head_dim = 128};
constexpr Shape kJointShape = {.heads = 24, .head_dim = 128, .text_tokens = 256};
constexpr std::array kStrategies = {Strategy::Ring,   Strategy::Ulysses, Strategy::Demand,
                                    Strategy::Hybrid, Strategy::Usp,     Strategy::Topology,
                                    Strategy::Torus,  Strategy::Auto};

bool missed = false;

void show(const std::string& label, double value) { fmt::print("{:<66}{:>9.3f}\n", label, value); }

void show(const std::string& label, double value, double least, double most) {
  const bool met = value >= least && value <= most;
  missed = missed || !met;
  fmt::print("{:<66}{:>9.3f}  at {} {}{}\n", label, value, least > 0 ? "least" : "most",
             least > 0 ? least : most, met ? "" : "  MISSED");
}

double ratio(std::int64_t value, std::int64_t base) {
  return static_cast<double>(value) / static_cast<double>(base);
}

template <class Body>
double least_seconds(int repeats, const Body& body) {
  std::clock_t least = std::numeric_limits<std::clock_t>::max();
  for (int repeat = 0; repeat < repeats; ++repeat) {
    const std::clock_t start = std::clock();
    body();
    least = std::min(least, std::clock() - start);
  }
  return ratio(least, CLOCKS_PER_SEC);
}

Problem problem_of(const Shape& shape, const std::optional<BlockMask>& mask,
                   const Placement& placement) {
  return {shape, choice::holdings_of(placement), mask, placement};
}

/// A GPU of 132 multiprocessors a rank; several nodes have 8 each.
Fabric fabric_of(int ranks) {
  std::vector<int> nodes(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    nodes[rank] = rank / 8;
  }
  return Fabric::of_nodes(nodes, 132, ranks > 8 ? Route::Direct : Route::Staged, Route::Message);
}

plan::Plan plan_of(const Problem& problem, Strategy strategy) {
  const int ranks = problem.ranks();
  if (strategy != Strategy::Auto) {
    return planner::make_plan(problem, fabric_of(ranks), {strategy}).plan;
  }
  const Topology topology = ranks > 8 ? Topology::preset("nvswitch", 8, ranks / 8)
                                      : Topology::preset("pcie5", ranks, 1, "h100");
  return choice::try_strategy(problem, fabric_of(ranks), topology, {}).planned.plan;
}

/// Plans a copy, since a problem remembers answers that would speed up its next plan.
plan::Plan plan_anew(const Problem& problem, Strategy strategy) {
  return plan_of(Problem(problem), strategy);
}

/// The layers of a table of windows, by step and layer.
struct Model {
  std::map<std::pair<std::int64_t, std::int64_t>, Windows> layers;
  std::vector<std::optional<BlockMask>> masks;
  std::map<Windows, std::int64_t> sparse;  ///< How often each occurs.

  explicit Model(const std::string& path) {
    for (const auto& [index, window] : cli::read_windows_table(path)) {
      layers[{index[0], index[1]}].push_back(window);
    }
    for (const auto& [index, windows] : layers) {
      if (std::ssize(windows) != kShape.heads) {
        fail("step {}, layer {} has {} windows; expected HunyuanVideo's {}", index.first,
             index.second, windows.size(), kShape.heads);
      }
      masks.emplace_back(masks::sliding_tile(kGrid, kTile, windows));
      if (masks.back()->density() < 1) {
        ++sparse[windows];
      }
    }
  }
};

/// What `hybrid` does on a model's sparse layers. Plans would take a minute to write, so the rows
/// are counted from their assignments, and compared with a proved plan now and then.
void measure_hybrid(const Model& model, const Placement& placement, double most_bytes) {
  const int ranks = placement.ranks();
  const planner::Nodes nodes(fabric_of(ranks));
  std::int64_t rows = 0;
  std::int64_t ulysses_rows = 0;
  double worst_balance = 1;
  double worst_bytes = 0;
  int layer = 0;
  for (const auto& [windows, count] : model.sparse) {
    const Problem problem =
        problem_of(kShape, masks::sliding_tile(kGrid, kTile, windows), placement);
    const auto [patches, assignment] = planner::deal_hybrid(problem, nodes).best;
    const std::int64_t moved = planner::Traffic(problem, nodes, patches).all_rows(assignment);
    if (layer++ % 200 == 0) {
      const plan::Plan plan = plan_of(problem, Strategy::Hybrid);
      verify::verify(problem, plan);
      if (bytes_moved(plan) != moved * row_bytes(kShape, plan::RowKind::Elements)) {
        fail<Error>("a plan moves {} bytes, and its assignment {} rows", bytes_moved(plan), moved);
      }
    }
    const std::int64_t ulysses = 4 * kTokens * kShape.heads * (ranks - 1) / ranks;
    const std::int64_t demand = planner::Traffic(problem, nodes, planner::whole_planes(problem))
                                    .all_rows(planner::assign_own_tokens(problem));
    rows += count * moved;
    ulysses_rows += count * ulysses;
    worst_bytes = std::max(worst_bytes, ratio(moved, std::min(ulysses, demand)));
    std::int64_t pairs = 0;
    const planner::Work work = planner::work_by_owner(problem, patches);
    for (const planner::PlaneWork plane : planner::heaviest_first(work, nodes.order())) {
      pairs += plane.work - 1;
    }
    worst_balance =
        std::max(worst_balance, ratio(ranks * planner::busiest(work, assignment), pairs));
  }
  show("  bytes of placed hybrid over Ulysses'", ratio(rows, ulysses_rows), 0, most_bytes);
  show("  the same over the better of Ulysses and demand, worst layer", worst_bytes);
  show("  slowest rank's work over the mean, worst layer", worst_balance, 0, 1.05);
}

/// Under `demand`, heads do not affect each other, so one plan for each window is enough.
std::int64_t demand_bytes(const Model& model, const Placement& placement) {
  std::map<Extent, std::int64_t> heads;
  for (const auto& [windows, count] : model.sparse) {
    for (const Extent& window : windows) {
      heads[window] += count;
    }
  }
  std::int64_t bytes = 0;
  for (const auto& [window, count] : heads) {
    const Problem problem = problem_of({.head_dim = kShape.head_dim},
                                       masks::sliding_tile(kGrid, kTile, {window}), placement);
    bytes += count * bytes_moved(plan_of(problem, Strategy::Demand));
  }
  return bytes;
}

void measure_bytes(const Model& model) {
  for (const auto& [ranks, most_bytes, least_saving] :
       {std::tuple(2, 0.56, 0.18), std::tuple(4, 0.76, 0.13), std::tuple(8, 0.96, 0.09)}) {
    fmt::print("The sparse layers, without text, on {} ranks\n", ranks);
    const Placement placement = place(model.masks, ranks);
    measure_hybrid(model, placement, most_bytes);
    const Placement contiguous = Placement::contiguous(kTokens, ranks, model.masks.back());
    show("  share of demand's bytes that the placement saves",
         1 - ratio(demand_bytes(model, placement), demand_bytes(model, contiguous)), least_saving,
         1);
  }
}

void measure_time(const Model& model) {
  const BlockMask flagship = masks::sliding_tile(kGrid, kTile, model.layers.at({30, 30}));
  for (const int ranks : {2, 4, 8}) {
    fmt::print("Time on {} ranks\n", ranks);
    std::optional<Placement> placement;
    show("  place all masks, s", least_seconds(1, [&] { placement = place(model.masks, ranks); }),
         0, 5);
    for (const Strategy strategy : kStrategies) {
      const auto plan_layer = [&] {
        plan_of(problem_of(kJointShape, flagship, *placement), strategy);
      };
      show(fmt::format("  plan step 30, layer 30 with {}, ms", to_string(strategy)),
           1e3 * least_seconds(5, plan_layer), 0, 50);
    }
  }
}

/// Band masks whose densities fall geometrically from 1 to 0.01 over the heads.
BlockMask bands(std::int64_t heads, std::span<const std::int32_t> token_order = {}) {
  constexpr std::int64_t kBlocks = 900;
  std::vector<std::uint8_t> keep;
  for (std::int64_t head = 0; head < heads; ++head) {
    const double width = kBlocks * std::pow(0.01, ratio(head, heads - 1));
    for (std::int64_t pair = 0; pair < kBlocks * kBlocks; ++pair) {
      const std::int64_t distance = (pair % kBlocks - pair / kBlocks + kBlocks) % kBlocks;
      keep.push_back(static_cast<double>(distance) < width ? 1 : 0);
    }
  }
  return BlockMask::from_dense(keep, {1, heads, kBlocks, kBlocks}, 128, 128, token_order);
}

void measure_balance() {
  fmt::print("Slowest rank's work over the mean with hybrid, head densities from 0.01 to 1\n");
  for (const std::int64_t heads : {12, 24, 40}) {
    const BlockMask mask = bands(heads);
    for (const int ranks : {2, 4, 8, 32}) {
      const Problem problem = problem_of({.heads = heads, .head_dim = 128}, mask,
                                         Placement::contiguous(kTokens, ranks));
      show(fmt::format("  {} heads, {} ranks", heads, ranks),
           imbalance(plan_of(problem, Strategy::Hybrid)), 0, 1.05);
    }
  }
}

/// Token orders that leave each rank a few tokens of every block, unless a placement undoes that.
void measure_orders() {
  std::vector<std::int32_t> by_pixel(kTokens);
  for (std::int64_t at = 0; at < kTokens; ++at) {
    by_pixel[at] = static_cast<std::int32_t>(at % kGrid[0] * kGrid[1] * kGrid[2] + at / kGrid[0]);
  }
  std::vector<std::int32_t> shuffled = by_pixel;
  std::ranges::shuffle(shuffled, std::mt19937(1));
  for (const auto& [name, order] :
       {std::pair("Each pixel's frames together", by_pixel), std::pair("Shuffled", shuffled)}) {
    const BlockMask mask = bands(kShape.heads, order);
    const BlockGrid grid(128, 128, order);
    for (const int ranks : {2, 4, 8}) {
      fmt::print("{}, on {} ranks\n", name, ranks);
      const auto measure = [](const char* label, const Problem& problem, Strategy strategy) {
        show(label, least_seconds(3, [&] { plan_anew(problem, strategy); }));
      };
      const Placement in_model_order = Placement::contiguous(kTokens, ranks);
      measure("  bands, placed, auto, s",
              problem_of(kShape, mask, Placement::contiguous(kTokens, ranks, mask)),
              Strategy::Auto);
      measure("  bands, auto, s", problem_of(kShape, mask, in_model_order), Strategy::Auto);
      measure("  a dynamic mask, demand, s",
              {kShape, choice::holdings_of(in_model_order), {}, in_model_order, &grid},
              Strategy::Demand);
    }
  }
}

/// Random blocks make the most runs of keys, and no two rows or heads are alike.
void measure_scatter() {
  constexpr std::int64_t kBlocks = kTokens / 128;
  std::vector<std::uint8_t> keep(kShape.heads * kBlocks * kBlocks);
  std::ranges::generate(keep, [random = std::mt19937(1)]() mutable { return random() % 5 == 0; });
  const BlockMask mask = BlockMask::from_dense(keep, {1, kShape.heads, kBlocks, kBlocks}, 128, 128);
  for (const int ranks : {2, 4, 8}) {
    fmt::print("A fifth of the blocks at random, on {} ranks\n", ranks);
    const Placement placement = Placement::contiguous(kTokens, ranks);
    for (const Strategy strategy : {Strategy::Ulysses, Strategy::Auto}) {
      const auto plan_layer = [&] { plan_of(problem_of(kShape, mask, placement), strategy); };
      show(fmt::format("  plan with {}, ms", to_string(strategy)),
           1e3 * least_seconds(5, plan_layer));
    }
  }
}

/// The operations of a plan, their dependencies, and the runs in their tables.
std::int64_t entries(const plan::Plan& plan) {
  std::int64_t count = 0;
  for (const plan::Operation& operation : plan.operations) {
    count += 1 + std::ssize(operation.after);
    if (const auto* copy = std::get_if<plan::Copy>(&operation.action)) {
      count += std::ssize(copy->runs);
    } else if (const auto* attend = std::get_if<plan::Attend>(&operation.action)) {
      count += std::ssize(attend->queries) + std::ssize(attend->keys);
    }
  }
  return count;
}

Problem dense_problem(int ranks) {
  return problem_of(kJointShape, {}, Placement::contiguous(kTokens, ranks));
}

struct Cost {
  double seconds = 0;
  double entry_seconds = 0;
};

/// The mean over at least so many seconds of planning.
Cost plan_repeatedly(const Problem& problem, Strategy strategy, double duration) {
  double seconds = 0;
  int repeats = 0;
  std::int64_t count = 0;
  for (; repeats == 0 || seconds < duration; ++repeats) {
    // A layer is planned once, on fresh pages. Only a small plan could reuse those of the last.
    malloc_trim(0);
    plan::Plan plan;
    seconds += least_seconds(1, [&] { plan = plan_anew(problem, strategy); });
    count += entries(plan);
  }
  return {seconds / repeats, seconds / static_cast<double>(count)};
}

/// The sizes take turns for about equal times, since a shared core's speed changes by the second.
void measure_ranks() {
  constexpr std::array kRanks = {512, 32, 128};
  constexpr int kTurns = 5;
  constexpr double kMostGrowth = 1.25;
  fmt::print("A dense layer on nodes of 8 ranks\n");
  std::map<int, Problem> problems;
  for (const int ranks : kRanks) {
    problems.emplace(ranks, dense_problem(ranks));
  }
  for (const Strategy strategy : kStrategies) {
    verify::verify(problems.at(32), plan_anew(problems.at(32), strategy));
    std::map<int, std::vector<Cost>> costs;
    std::vector<double> growths;
    for (int turn = 0; turn < kTurns; ++turn) {
      for (const int ranks : kRanks) {
        const double duration = ranks == 32 ? 1 : 0.3;
        costs[ranks].push_back(plan_repeatedly(problems.at(ranks), strategy, duration));
      }
      growths.push_back(costs[512].back().entry_seconds / costs[32].back().entry_seconds);
    }
    for (auto& [ranks, turns] : costs) {
      std::ranges::sort(turns, {}, &Cost::seconds);
      const Cost median = turns[kTurns / 2];
      const std::string label =
          fmt::format("  plan {} ranks with {}, s", ranks, to_string(strategy));
      ranks == 32 ? show(label, median.seconds, 0, 1) : show(label, median.seconds);
      show("    for an entry of the plan, us", 1e6 * median.entry_seconds);
    }
    std::ranges::sort(growths);
    show("    the same on 512 ranks over that on 32", growths[kTurns / 2], 0, kMostGrowth);
  }
}

void plan_once(const std::string& strategy, const std::string& count) {
  int ranks = 0;
  const char* const end = count.data() + count.size();
  if (std::from_chars(count.data(), end, ranks).ptr != end || ranks < 8 || ranks % 8 != 0) {
    fail("--ranks is '{}'; expected a multiple of 8", count);
  }
  fmt::print("{} entries\n",
             entries(plan_of(dense_problem(ranks), planner::parse_strategy(strategy))));
}

/// The same windows on ten times the frames: the mask grows tenfold, as the tokens do.
void measure_tokens() {
  const Windows shapes = {{5, 3, 3}, {1, 6, 10}, {3, 3, 5}, {5, 1, 10}, {5, 6, 1}};
  Windows windows(kShape.heads);
  for (std::size_t head = 0; head < windows.size(); ++head) {
    windows[head] = shapes[head % shapes.size()];
  }
  fmt::print("Ten times the tokens on 8 ranks, over the flagship's\n");
  for (const Strategy strategy : kStrategies) {
    std::vector<double> seconds;
    std::vector<std::int64_t> bytes;
    std::vector<std::int64_t> runs;
    for (const std::int64_t scale : {1, 10}) {
      const BlockMask mask =
          masks::sliding_tile({scale * kGrid[0], kGrid[1], kGrid[2]}, kTile, windows);
      const Placement placement = Placement::contiguous(scale * kTokens, 8, mask);
      const auto plan_layer = [&] { plan_of(problem_of(kJointShape, mask, placement), strategy); };
      seconds.push_back(least_seconds(7, plan_layer));
      bytes.push_back(peak_heap_bytes(plan_layer));
      runs.push_back(0);
      for (const std::int32_t index : mask.data().pattern_of) {
        const Pattern& pattern = mask.data().patterns[index];
        for (std::size_t band = 0; band < pattern.bands().size(); ++band) {
          runs.back() += std::ssize(pattern.keys(band).ranges());
        }
      }
    }
    if (strategy == kStrategies.front()) {
      show("  runs of keys in the mask", ratio(runs[1], runs[0]));
    }
    show(fmt::format("  time with {}", to_string(strategy)), seconds[1] / seconds[0], 0,
         ratio(runs[1], runs[0]));
    show(fmt::format("  memory with {}", to_string(strategy)),
         std::round(10 * ratio(bytes[1], bytes[0])) / 10, 0, ratio(runs[1], runs[0]));
  }
}

int run(std::span<char*> arguments) {
  constexpr int kSkipped = 77;
  const char* const fallback = std::getenv("SEQWEAVE_WINDOWS");
  std::map<std::string, std::string> flags = {{"--windows", fallback != nullptr ? fallback : ""},
                                              {"--only", ""},
                                              {"--once", ""},
                                              {"--ranks", ""}};
  for (std::size_t index = 1; index < arguments.size(); index += 2) {
    if (!flags.contains(arguments[index]) || index + 1 == arguments.size()) {
      fail("found '{}'; expected --windows FILE, --only PART, --once STRATEGY or --ranks COUNT",
           arguments[index]);
    }
    flags[arguments[index]] = arguments[index + 1];
  }
  const std::string& path = flags["--windows"];
  const std::string& only = flags["--only"];
  if (flags["--once"].empty() != flags["--ranks"].empty() ||
      (!flags["--once"].empty() && !only.empty())) {
    fail("expected --once and --ranks together, and without --only");
  }
  if (!flags["--once"].empty()) {
    plan_once(flags["--once"], flags["--ranks"]);
    return 0;
  }
  const std::map<std::string, std::function<void()>> parts = {
      {"balance", measure_balance}, {"bytes", [&] { measure_bytes(Model(path)); }},
      {"orders", measure_orders},   {"ranks", measure_ranks},
      {"scatter", measure_scatter}, {"time", [&] { measure_time(Model(path)); }},
      {"tokens", measure_tokens}};
  if (!only.empty() && !parts.contains(only)) {
    fail("--only is '{}'; expected balance, bytes, orders, ranks, scatter, time or tokens", only);
  }
  bool measured = false;
  for (const auto& [name, measure] : parts) {
    if (!only.empty() && only != name) {
      continue;
    }
    if (path.empty() && (name == "bytes" || name == "time")) {
      fmt::print("Skipped {}: it needs --windows or SEQWEAVE_WINDOWS\n", name);
    } else {
      measure();
      measured = true;
    }
  }
  return measured ? static_cast<int>(missed) : kSkipped;
}

}  // namespace
}  // namespace seqweave::benchmarks

int main(int count, char** arguments) {
  try {
    return seqweave::benchmarks::run({arguments, static_cast<std::size_t>(count)});
  } catch (const std::exception& error) {
    fmt::print(stderr, "planning_benchmark: {}\n", error.what());
    return 2;
  }
}
