#pragma once

#include <optional>

#include "choice/trial.hpp"

// The planner does not know the links, so the simulator decides whether to cut a layer more finely.

namespace seqweave::choice {

struct Costs {
  double seconds = 0;
  double host_seconds = 0;
  bool has_small_workspace = false;  ///< Whether it is within `planner::kMostShards`.

  static Costs of(const Problem& problem, const Trial& trial);

  /// Whether these save enough time to pay for their host time, and keep a small workspace small.
  bool beat(const Costs& other) const;
};

/// All that refining a plan needs of it.
struct Baseline {
  const planner::Planner* planner = nullptr;
  Costs costs;
  double least_seconds = 0;  ///< Of its kernels or its busiest link, which no cut shortens.
};

/// If not, `find_baseline` finds none.
bool is_refinable(const Problem& problem, const planner::Settings& settings);

/// Of the trial of the planner's plan. None if a finer plan is not worth trying.
std::optional<Baseline> find_baseline(const planner::Planner& planner, const Trial& trial);

/// The best finer plan, if any beats the baseline's costs.
std::optional<Trial> refine(Baseline baseline, const Topology& topology);

}  // namespace seqweave::choice
