#include "planner/planner.hpp"

#include <fmt/ranges.h>

#include <array>

#include "base/fail.hpp"
#include "planner/hybrid.hpp"
#include "planner/mesh.hpp"
#include "planner/schedule.hpp"
#include "planner/writer.hpp"

namespace seqweave::planner {
namespace {

constexpr std::array<std::string_view, 8> kNames = {"auto",   "ring", "ulysses",  "demand",
                                                    "hybrid", "usp",  "topology", "torus"};

/// Checks the degrees, and derives one from the other.
void complete_degrees(Settings& settings, int ranks) {
  const bool is_mesh = settings.strategy == Strategy::Usp ||
                       settings.strategy == Strategy::Topology ||
                       settings.strategy == Strategy::Torus;
  auto& ulysses = settings.ulysses_degree;
  auto& ring = settings.ring_degree;
  for (const auto& [name, degree] :
       {std::pair("ulysses_degree", ulysses), std::pair("ring_degree", ring)}) {
    if (degree && !is_mesh) {
      fail("{} is {} with strategy '{}'; expected it only with usp, topology or torus", name,
           *degree, to_string(settings.strategy));
    }
    if (degree && (*degree < 1 || ranks % *degree != 0)) {
      fail("{} is {}; expected a divisor of the {} ranks", name, *degree, ranks);
    }
  }
  if (ulysses && ring && *ulysses * *ring != ranks) {
    fail("ulysses_degree is {} and ring_degree is {}; expected a product of {}, the ranks",
         *ulysses, *ring, ranks);
  }
  if (ulysses) {
    ring = ranks / *ulysses;
  } else if (ring) {
    ulysses = ranks / *ring;
  }
}

Assignment assign(const Problem& problem, const Nodes& nodes, const Settings& settings) {
  switch (settings.strategy) {
    case Strategy::Ulysses:
      return assign_whole_heads(problem);
    case Strategy::Hybrid:
      return assign_hybrid(problem, nodes);
    case Strategy::Usp:
      return assign_groups_in_nodes(problem, nodes, settings.ulysses_degree);
    case Strategy::Topology:
      return assign_rings_in_nodes(problem, nodes, settings.ring_degree);
    case Strategy::Torus:
      return assign_rings_in_nodes(problem, nodes, settings.ring_degree,
                                   nodes.count() > 1 ? kLeastTorusRounds : 1);
    default:
      return assign_own_tokens(problem);
  }
}

Schedule schedule_of(const Problem& problem, const Fabric& fabric, const Settings& settings) {
  const Assignment assignment = assign(problem, Nodes(fabric), settings);
  switch (settings.strategy) {
    case Strategy::Ring:
      return schedule_ring(problem, fabric);
    case Strategy::Usp:
    case Strategy::Topology:
      return schedule_mesh(problem, fabric, assignment);
    case Strategy::Torus:
      return schedule_torus(problem, fabric, assignment, settings.overlap);
    default:
      return schedule_direct(problem, fabric, assignment, settings.overlap);
  }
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

void check_degrees(Settings settings, int ranks) { complete_degrees(settings, ranks); }

Schedule make_schedule(const Problem& problem, const Fabric& fabric, Settings settings) {
  complete_degrees(settings, problem.ranks());
  const Strategy strategy = settings.strategy;
  if (strategy == Strategy::Auto) {
    fail<Error>("the planner was given the strategy auto, which only the simulator can settle");
  }
  Schedule schedule = schedule_of(problem, fabric, settings);
  schedule.overlap = settings.overlap;
  schedule.prune_by_mask = strategy == Strategy::Demand || strategy == Strategy::Hybrid;
  schedule.gate_keys = strategy == Strategy::Demand && problem.is_dynamic() && problem.ranks() > 1;
  return schedule;
}

Planned make_plan(const Problem& problem, const Fabric& fabric, Settings settings) {
  return {settings.strategy, write_plan(problem, fabric, make_schedule(problem, fabric, settings))};
}

}  // namespace seqweave::planner
