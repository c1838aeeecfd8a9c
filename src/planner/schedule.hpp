#pragma once

#include <optional>
#include <vector>

#include "planner/assignment.hpp"
#include "problem/fabric.hpp"

namespace seqweave::planner {

/// Stands in a list of owners for the text, which every rank holds.
constexpr int kText = -1;

/// Some owners' queries attend to some owners' keys, in one plane, as far as the mask keeps them.
/// Owners are listed by their distance round the ring from the worker, with the text last; text
/// queries have tasks of their own.
struct Task {
  int plane = 0;
  std::vector<int> query_owners;
  std::vector<int> key_owners;
  /// The rank that had the keys in the step before and passes them on. Otherwise they come
  /// straight from their owners.
  std::optional<int> relay;
};

/// `step[worker]` becomes one kernel launch.
using Step = std::vector<std::vector<Task>>;

/// All that a strategy decides: who attends to what, and in which order. The transfers follow.
struct Schedule {
  std::vector<Step> steps;
  bool prune_by_mask = false;  ///< Whether to fetch only the keys that the mask names.
  /// Whether keys travel only where a dynamic mask names them. Workers must keep their own queries.
  bool gate_keys = false;
  bool overlap = true;
};

/// Pipelines an assignment over groups of planes, fetching everything from its owner. Without
/// `overlap` there is one step.
Schedule schedule_direct(const Problem& problem, const Fabric& fabric, const Assignment& assignment,
                         bool overlap);

/// Queries stay, and whole shards of keys travel from each rank to the next.
Schedule schedule_ring(const Problem& problem, const Fabric& fabric);

}  // namespace seqweave::planner
