#include "planner/planner.hpp"

#include <fmt/ranges.h>

#include <array>

#include "base/fail.hpp"
#include "planner/assignment.hpp"
#include "planner/schedule.hpp"
#include "planner/writer.hpp"

namespace seqweave::planner {
namespace {

constexpr std::array<std::string_view, 4> kNames = {"auto", "ring", "ulysses", "demand"};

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

Strategy resolve(Strategy strategy, const Problem& problem) {
  if (strategy != Strategy::Auto) {
    return strategy;
  }
  // Ring never moves less than demand, and does the same work.
  const double by_head = estimate_cost(problem, assign_whole_heads(problem));
  const double by_token = estimate_cost(problem, assign_own_tokens(problem));
  return by_token < by_head ? Strategy::Demand : Strategy::Ulysses;
}

plan::Plan make_plan(const Problem& problem, const Fabric& fabric, Strategy strategy) {
  strategy = resolve(strategy, problem);
  if (strategy == Strategy::Ring) {
    return write_plan(problem, fabric, schedule_ring(problem, fabric));
  }
  const bool demand = strategy == Strategy::Demand;
  const Assignment assignment = demand ? assign_own_tokens(problem) : assign_whole_heads(problem);
  Schedule schedule = schedule_direct(problem, fabric, assignment);
  schedule.prune_by_mask = demand;
  return write_plan(problem, fabric, schedule);
}

}  // namespace seqweave::planner
