#include "planner/planner.hpp"

#include <fmt/ranges.h>

#include <array>

#include "base/fail.hpp"
#include "planner/hybrid.hpp"
#include "planner/schedule.hpp"
#include "planner/writer.hpp"

namespace seqweave::planner {
namespace {

constexpr std::array<std::string_view, 5> kNames = {"auto", "ring", "ulysses", "demand", "hybrid"};

Assignment assign(Strategy strategy, const Problem& problem) {
  if (strategy == Strategy::Hybrid) {
    return assign_hybrid(problem);
  }
  return strategy == Strategy::Ulysses ? assign_whole_heads(problem) : assign_own_tokens(problem);
}

std::pair<Strategy, Assignment> choose(Strategy strategy, const Problem& problem) {
  if (strategy != Strategy::Auto) {
    return {strategy, assign(strategy, problem)};
  }
  // Ring never moves less than demand. Demand makes the host wait for a dynamic mask, which nobody
  // should get without asking.
  std::pair best(Strategy::Ulysses, assign(Strategy::Ulysses, problem));
  double best_cost = estimate_cost(problem, best.second);
  for (const Strategy candidate : {Strategy::Demand, Strategy::Hybrid}) {
    if (candidate == Strategy::Demand && problem.is_dynamic()) {
      continue;
    }
    Assignment assignment = assign(candidate, problem);
    if (const double cost = estimate_cost(problem, assignment); cost < best_cost) {
      best = {candidate, std::move(assignment)};
      best_cost = cost;
    }
  }
  return best;
}

}  // namespace

Strategy parse_strategy(std::string_view name) {
  const auto* const found = std::ranges::find(kNames, name);
  if (found == kNames.end()) {
    fail("strategy is '{}'; expected one of {}", name, fmt::join(kNames, ", "));
  }
  return static_cast<Strategy>(found - kNames.begin());
}

std::string to_string(Strategy strategy) {
  return std::string(kNames.at(static_cast<std::size_t>(strategy)));
}

Planned make_plan(const Problem& problem, const Fabric& fabric, Settings settings) {
  const auto [strategy, assignment] = choose(settings.strategy, problem);
  Schedule schedule = strategy == Strategy::Ring
                          ? schedule_ring(problem, fabric)
                          : schedule_direct(problem, fabric, assignment, settings.overlap);
  schedule.overlap = settings.overlap;
  schedule.prune_by_mask = strategy == Strategy::Demand || strategy == Strategy::Hybrid;
  schedule.gate_keys = strategy == Strategy::Demand && problem.is_dynamic() && problem.ranks() > 1;
  return {strategy, write_plan(problem, fabric, schedule)};
}

}  // namespace seqweave::planner
