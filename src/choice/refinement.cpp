#include "choice/refinement.hpp"

#include <algorithm>

#include "planner/routing.hpp"
#include "planner/writer.hpp"

namespace seqweave::choice {
namespace {

bool has_small_workspace(const Problem& problem, const plan::Plan& plan) {
  const auto largest = std::ranges::max(plan.footprints, {}, &plan::Footprint::arena_bytes);
  return static_cast<double>(largest.arena_bytes) <=
         planner::kMostShards * planner::mean_shard_bytes(problem);
}

/// A finer plan never wins all of it, and takes as long to write as the first.
bool has_headroom(const Baseline& baseline) {
  constexpr double kLeastShare = 0.05;
  static_assert(kLeastShare > 2 * kLeastGain, "auto refines all that has headroom and could win");
  return baseline.least_seconds < (1 - kLeastShare) * baseline.seconds;
}

/// Host time counts in full, as it does where a model is bound by its host.
bool beats(const sim::Timeline& finer, const Baseline& baseline) {
  const double added_seconds = std::max(0.0, finer.host_seconds - baseline.host_seconds);
  return finer.seconds + added_seconds < (1 - kLeastGain) * baseline.seconds;
}

}  // namespace

bool is_refinable(const Problem& problem, const planner::Settings& settings) {
  // More ranks take long to plan.
  constexpr int kMostRanks = 16;
  // Only the device learns what such a plan moves.
  const bool is_gated = problem.is_dynamic() && settings.strategy == planner::Strategy::Demand;
  return settings.overlap && !is_gated && problem.ranks() > 1 && problem.ranks() <= kMostRanks;
}

std::optional<Baseline> find_baseline(const Problem& problem, const planner::Settings& settings,
                                      const Trial& trial) {
  // Larger plans take tenths of a second each.
  constexpr std::size_t kMostKeyRuns = 1'500'000;
  const auto& [planned, timeline] = trial;
  const Baseline baseline = {settings, timeline.seconds, timeline.host_seconds,
                             std::max(timeline.kernel_seconds, timeline.busiest_link.seconds),
                             has_small_workspace(problem, planned.plan)};
  const bool is_worth_trying = is_refinable(problem, settings) && has_headroom(baseline) &&
                               count_key_runs(planned.plan) <= kMostKeyRuns;
  return is_worth_trying ? std::optional(baseline) : std::nullopt;
}

std::optional<Trial> refine(const Problem& problem, const Fabric& fabric, const Topology& topology,
                            Baseline baseline) {
  std::optional<Trial> best;
  for (const auto& schedule : planner::make_finer_schedules(problem, fabric, baseline.settings)) {
    Trial finer = simulated(
        {baseline.settings.strategy, planner::write_plan(problem, fabric, schedule)}, topology);
    if (beats(finer.timeline, baseline) &&
        (!baseline.has_small_workspace || has_small_workspace(problem, finer.planned.plan))) {
      baseline.seconds = finer.timeline.seconds;
      baseline.host_seconds = finer.timeline.host_seconds;
      best = std::move(finer);
    }
    if (!has_headroom(baseline)) {
      break;
    }
  }
  return best;
}

}  // namespace seqweave::choice
