#pragma once

#include <vector>

#include "plan/plan.hpp"
#include "topology/data.hpp"

namespace seqweave::sim {

/// Bytes that take one path.
struct Leg {
  enum class Way : std::uint8_t { Direct, Up, Down };

  Way way = Way::Direct;
  int sender = 0;
  int receiver = 0;
  double bytes = 0;
};

/// What a queue does as one: an operation, or a rank's sends and receives of one batch. It takes
/// its engine, spends its fixed time, and then moves its legs.
struct Task {
  int rank = 0;
  int engine = -1;  ///< A copy engine that serves one task at a time, if it needs one.
  int batch = -1;
  double enqueued = 0;  ///< When the host has issued it.
  double fixed_seconds = 0;
  std::vector<Leg> legs;
  bool at_once = false;  ///< Whether its legs move together, as over a network, or in turn.
  int waits = 0;
  std::vector<int> followers;
};

struct TaskGraph {
  std::vector<Task> tasks;
  std::vector<int> task_of;  ///< By operation.
  int engines = 0;
};

TaskGraph make_tasks(const plan::Plan& plan, const TopologyData& topology);

}  // namespace seqweave::sim
