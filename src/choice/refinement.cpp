#include "choice/refinement.hpp"

#include <algorithm>

#include "planner/routing.hpp"
#include "planner/writer.hpp"

namespace seqweave::choice {
namespace {

/// A finer plan never wins all of it, and takes as long to write as the first.
bool has_headroom(const Baseline& baseline) {
  constexpr double kLeastShare = 0.05;
  return baseline.least_seconds < (1 - kLeastShare) * baseline.costs.seconds;
}

}  // namespace

Costs Costs::of(const Problem& problem, const Trial& trial) {
  return {trial.timeline.seconds, trial.timeline.host_seconds,
          static_cast<double>(workspace_bytes(trial.planned.plan)) <=
              planner::kMostShards * planner::mean_shard_bytes(problem)};
}

bool Costs::beat(const Costs& other) const {
  // Host time counts in full, as it does where a model is bound by its host.
  const double added_seconds = std::max(0.0, host_seconds - other.host_seconds);
  return seconds + added_seconds < (1 - kLeastGain) * other.seconds &&
         (has_small_workspace || !other.has_small_workspace);
}

bool is_refinable(const Problem& problem, const planner::Settings& settings) {
  // More ranks take long to plan.
  constexpr int kMostRanks = 16;
  // Only the device learns what such a plan moves.
  const bool is_gated = problem.is_dynamic() && settings.strategy == planner::Strategy::Demand;
  return settings.overlap && !is_gated && problem.ranks() > 1 && problem.ranks() <= kMostRanks;
}

std::optional<Baseline> find_baseline(const planner::Planner& planner, const Trial& trial) {
  // Larger plans take tenths of a second each.
  constexpr std::size_t kMostKeyRuns = 1'500'000;
  const auto& [planned, timeline] = trial;
  const Baseline baseline = {&planner, Costs::of(planner.problem(), trial),
                             std::max(timeline.kernel_seconds, timeline.busiest_link.seconds)};
  const bool is_worth_trying = is_refinable(planner.problem(), planner.settings()) &&
                               has_headroom(baseline) &&
                               count_key_runs(planned.plan) <= kMostKeyRuns;
  return is_worth_trying ? std::optional(baseline) : std::nullopt;
}

std::optional<Trial> refine(Baseline baseline, const Topology& topology) {
  const planner::Planner& planner = *baseline.planner;
  const Problem& problem = planner.problem();
  std::optional<Trial> best;
  for (const auto& schedule : planner.finer_schedules()) {
    Trial finer = simulated(planner.write(schedule), topology);
    if (const Costs costs = Costs::of(problem, finer); costs.beat(baseline.costs)) {
      baseline.costs = costs;
      best = std::move(finer);
    }
    if (!has_headroom(baseline)) {
      break;
    }
  }
  return best;
}

}  // namespace seqweave::choice
