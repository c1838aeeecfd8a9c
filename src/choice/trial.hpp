#pragma once

#include <utility>

#include "planner/planner.hpp"
#include "sim/simulator.hpp"

namespace seqweave::choice {

/// A plan with its simulated time.
struct Trial {
  planner::Planned planned;
  sim::Timeline timeline;
};

/// Another plan is not tried unless it could beat the best so far by this share.
constexpr double kLeastGain = 0.02;

inline Trial simulated(planner::Planned planned, const Topology& topology) {
  sim::Timeline timeline = sim::simulate(planned.plan, topology.data());
  return {std::move(planned), std::move(timeline)};
}

}  // namespace seqweave::choice
