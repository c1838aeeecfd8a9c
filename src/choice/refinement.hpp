#pragma once

#include <optional>

#include "choice/trial.hpp"

// The planner does not know the links, so the simulator decides whether to cut a layer more finely.

namespace seqweave::choice {

/// What a finer plan has to beat.
struct Baseline {
  planner::Settings settings;
  double seconds = 0;
  double host_seconds = 0;
  double least_seconds = 0;  ///< Of its kernels or its busiest link, which no cut shortens.
  bool has_small_workspace = false;
};

/// If not, `find_baseline` finds none.
bool is_refinable(const Problem& problem, const planner::Settings& settings);

/// Of the trial of what `make_plan` gives for `settings`. None if a finer plan is not worth trying.
std::optional<Baseline> find_baseline(const Problem& problem, const planner::Settings& settings,
                                      const Trial& trial);

/// A finer plan, if one hides enough more of the transfers to pay for its host time, and does not
/// take the workspace past `planner::kMostShards`.
std::optional<Trial> refine(const Problem& problem, const Fabric& fabric, const Topology& topology,
                            Baseline baseline);

}  // namespace seqweave::choice
