#include "choice/choice.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "choice/bound.hpp"
#include "choice/refinement.hpp"

namespace seqweave::choice {
namespace {

using planner::Strategy;

struct Prospect {
  planner::Planner planner;
  bool buys_balance = false;   ///< With bytes, for heads whose work is unforeseen.
  planner::Schedule schedule;  ///< Empty for the ring, which is bounded without one.
  double least_seconds = 0;
};

/// Whether to write the plan again, if it wins, rather than hold it while another is written.
bool is_large(const plan::Plan& plan) {
  constexpr std::size_t kMostKeyRuns = 200'000;
  return count_key_runs(plan) > kMostKeyRuns;
}

/// The simulator is too hopeful of a link that is busy throughout, and links drift. So of two times
/// that are both close to the fastest, the one that would suffer less from that is better.
bool is_better(const sim::Timeline& one, const sim::Timeline& other, double fastest_seconds) {
  constexpr double kSlowerLink = 1.15;
  const auto standing = [&](const sim::Timeline& timeline) {
    return std::pair((1 - kLeastGain) * timeline.seconds > fastest_seconds,
                     std::max(timeline.seconds, kSlowerLink * timeline.busiest_link.seconds));
  };
  return standing(one) < standing(other);
}

/// A plan that buys balance with bytes loses on a layer that keeps less than was guessed.
bool has_links_to_spare(const sim::Timeline& timeline) {
  constexpr double kSparserLayer = 1.5;
  return kSparserLayer * timeline.busiest_link.seconds <= timeline.kernel_seconds;
}

/// Without their schedules and bounds.
std::vector<Prospect> list_prospects(const Problem& problem, const Fabric& fabric,
                                     planner::Settings settings) {
  const std::vector<Strategy> strategies = settings.strategy == Strategy::Auto
                                               ? candidates(problem, fabric)
                                               : std::vector{settings.strategy};
  std::vector<Prospect> prospects;
  for (const Strategy strategy : strategies) {
    settings.strategy = strategy;
    prospects.push_back(
        {planner::Planner(problem, fabric, settings), buys_balance(problem, strategy)});
    for (planner::Planner& wider : prospects.back().planner.wider_meshes()) {
      prospects.push_back({std::move(wider), true});
    }
  }
  return prospects;
}

/// Most promising first.
std::vector<Prospect> find_prospects(const Problem& problem, const Fabric& fabric,
                                     const TopologyData& topology,
                                     const planner::Settings& settings) {
  std::vector<Prospect> prospects;
  for (Prospect& prospect : list_prospects(problem, fabric, settings)) {
    const Strategy strategy = prospect.planner.settings().strategy;
    if (strategy == Strategy::Ring) {
      prospect.least_seconds = least_ring_seconds(problem, fabric, topology);
    } else {
      prospect.schedule = prospect.planner.schedule();
      prospect.least_seconds = least_seconds(problem, fabric, topology, prospect.schedule);
    }
    // Hybrid often comes down to one of the others.
    if (strategy == Strategy::Ring ||
        std::ranges::find(prospects, prospect.schedule, &Prospect::schedule) == prospects.end()) {
      prospects.push_back(std::move(prospect));
    }
  }
  std::ranges::stable_sort(prospects, {}, &Prospect::least_seconds);
  return prospects;
}

planner::Planned write(const Prospect& prospect) {
  // A torus may have to be scheduled again, to fit its memory.
  const Strategy strategy = prospect.planner.settings().strategy;
  return strategy == Strategy::Ring || strategy == Strategy::Torus
             ? prospect.planner.plan()
             : prospect.planner.write(prospect.schedule);
}

bool could_beat(double least_seconds, const Trial& best) {
  return least_seconds < (1 - kLeastGain) * best.timeline.seconds;
}

/// A trial of the planner's first plan, or of a finer one that pays.
Trial refined(const planner::Planner& planner, planner::Planned first, const Topology& topology) {
  Trial trial = simulated(std::move(first), topology);
  const std::optional<Baseline> baseline = find_baseline(planner, trial);
  std::optional<Trial> finer = baseline ? refine(*baseline, topology) : std::nullopt;
  return std::move(finer).value_or(std::move(trial));
}

/// Islands are chosen by their bytes, and make the workers' waves uneven. Where ranks queue for a
/// link between sockets or nodes, that can cost more than the bytes save.
void try_without_islands(const planner::Planner& planner, const Fabric& fabric,
                         const Topology& topology, Trial& best) {
  const Problem& problem = planner.problem();
  const bool has_sockets =
      std::ranges::adjacent_find(fabric.sockets, std::not_equal_to()) != fabric.sockets.end();
  const auto whole = has_sockets && is_refinable(problem, planner.settings())
                         ? planner.without_islands()
                         : std::nullopt;
  if (!whole) {
    return;
  }
  const planner::Schedule schedule = whole->schedule();
  if (!could_beat(least_seconds(problem, fabric, topology.data(), schedule), best)) {
    return;
  }
  if (Trial trial = refined(*whole, whole->write(schedule), topology);
      Costs::of(problem, trial).beat(Costs::of(problem, best))) {
    best = std::move(trial);
  }
}

Trial try_candidates(const Problem& problem, const Fabric& fabric, const Topology& topology,
                     const planner::Settings& settings) {
  const std::vector<Prospect> prospects =
      find_prospects(problem, fabric, topology.data(), settings);
  std::optional<Trial> best;
  double fastest_seconds = std::numeric_limits<double>::max();
  const Prospect* chosen = nullptr;
  std::vector<Baseline> baselines;
  for (const Prospect& prospect : prospects) {
    if (best && !could_beat(prospect.least_seconds, *best)) {
      break;
    }
    if (best && is_large(best->planned.plan)) {
      best->planned.plan.operations = {};
    }
    Trial trial = simulated(write(prospect), topology);
    if (prospect.buys_balance && !has_links_to_spare(trial.timeline)) {
      continue;
    }
    if (const auto baseline = find_baseline(prospect.planner, trial)) {
      baselines.push_back(*baseline);
    }
    fastest_seconds = std::min(fastest_seconds, trial.timeline.seconds);
    if (!best || is_better(trial.timeline, best->timeline, fastest_seconds)) {
      best = std::move(trial);
      chosen = &prospect;
    }
  }
  std::ranges::stable_sort(baselines, {}, &Baseline::least_seconds);
  for (const Baseline& baseline : baselines) {
    if (!could_beat(baseline.least_seconds, *best)) {
      break;
    }
    std::optional<Trial> finer = refine(baseline, topology);
    if (finer && Costs::of(problem, *finer).beat(Costs::of(problem, *best))) {
      best = std::move(finer);
    }
  }
  for (const Prospect& prospect : prospects) {
    try_without_islands(prospect.planner, fabric, topology, *best);
  }
  if (best->planned.plan.operations.empty()) {
    best->planned = write(*chosen);
  }
  return std::move(*best);
}

/// For the first ranks alone, whose topology is `machine`.
Fabric part_of(const Fabric& fabric, const Topology& machine) {
  const int ranks = machine.ranks();
  Fabric part = fabric;
  part.ranks = ranks;
  part.nodes.resize(ranks);
  note_links(machine, part);
  part.routes.clear();
  for (int sender = 0; sender < ranks; ++sender) {
    for (int receiver = 0; receiver < ranks; ++receiver) {
      part.routes.push_back(fabric.route(sender, receiver));
    }
  }
  return part;
}

}  // namespace

void note_links(const Topology& topology, Fabric& fabric) {
  fabric.sockets = number_sockets(topology.data());
  fabric.saturating = find_pcie_neighbours(topology.data());
}

std::vector<Strategy> candidates(const Problem& problem, const Fabric& fabric) {
  const bool several = problem.ranks() > 1;
  const bool has_nodes = std::ranges::max(fabric.nodes) > 0;
  std::vector<Strategy> strategies;
  // With a dynamic mask, demand starts a router, which nobody should get without asking.
  for (const auto& [strategy, applies] : {std::pair(Strategy::Ulysses, true),
                                          {Strategy::Demand, several && !problem.is_dynamic()},
                                          {Strategy::Hybrid, several},
                                          {Strategy::Ring, several},
                                          {Strategy::Usp, has_nodes},
                                          {Strategy::Topology, has_nodes},
                                          {Strategy::Torus, has_nodes}}) {
    if (applies) {
      strategies.push_back(strategy);
    }
  }
  return strategies;
}

bool buys_balance(const Problem& problem, Strategy strategy) {
  return strategy == Strategy::Ring && problem.shape().has_unforeseen_work();
}

Trial try_strategy(const Problem& problem, const Fabric& fabric, const Topology& topology,
                   const planner::Settings& settings) {
  if (settings.strategy == Strategy::Auto || has_wider_meshes(problem, settings)) {
    planner::check_degrees(settings, problem.ranks());
    return try_candidates(problem, fabric, topology, settings);
  }
  const planner::Planner planner(problem, fabric, settings);
  Trial trial = refined(planner, planner.plan(), topology);
  try_without_islands(planner, fabric, topology, trial);
  return trial;
}

std::optional<std::string> advise_fewer_ranks(const Problem& problem,
                                              const std::optional<BlockMask>& mask,
                                              const Fabric& fabric, const Topology& topology,
                                              double seconds) {
  // Smaller gains are within the simulator's error, or not worth anyone's attention.
  constexpr double kLeastShare = 0.1;
  constexpr double kLeastSeconds = 100e-6;
  double to_beat = seconds - std::max(kLeastShare * seconds, kLeastSeconds);
  std::optional<std::string> advice;
  for (int ranks = problem.is_dynamic() ? 0 : problem.ranks() / 2;
       ranks > 0 && least_arithmetic_seconds(problem, topology.data(), ranks) < to_beat;
       ranks /= 2) {
    const Placement placement = Placement::contiguous(problem.tokens(), ranks, mask);
    const Problem smaller(problem.shape(), holdings_of(placement), mask, placement);
    const Topology machine = first_ranks(topology, ranks);
    const Trial trial = try_strategy(smaller, part_of(fabric, machine), machine, {});
    if (trial.timeline.seconds < to_beat) {
      to_beat = trial.timeline.seconds;
      advice = fmt::format(
          "fewer ranks would be faster: this attention is predicted to take {:.3g} ms on {} ranks, "
          "but {:.3g} ms on the first {}",
          1e3 * seconds, problem.ranks(), 1e3 * to_beat, ranks);
    }
  }
  return advice;
}

std::vector<Holding> holdings_of(const Placement& placement) {
  std::vector<Holding> holdings(placement.ranks());
  for (int rank = 0; rank < placement.ranks(); ++rank) {
    holdings[rank].tokens = std::ssize(placement.indices(rank));
  }
  return holdings;
}

}  // namespace seqweave::choice
