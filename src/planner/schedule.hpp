#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "planner/rounds.hpp"
#include "problem/fabric.hpp"

namespace seqweave::planner {

/// Stands in a list of owners for the text, which every rank holds.
constexpr int kText = -1;

/// Names a list of owners that its schedule holds. A ring has millions of tasks, and few lists.
enum class Owners : std::uint32_t {};

/// Some owners' queries attend to some owners' keys, in one patch, as far as the mask keeps them.
/// Their rows are laid out in the order listed, with the text last; text queries have tasks of
/// their own.
struct Task {
  int patch = 0;
  Owners query_owners{};
  Owners key_owners{};
  /// The rank whose task of the step before had these keys, and passes them on. The queries are
  /// then those of the worker's own task of that step, and no other task of its names the keys.
  /// Without a relay the keys come from their owners, and enter each node once.
  std::optional<int> relay;

  bool operator==(const Task&) const = default;
};

/// `step[worker]` becomes one kernel launch.
using Step = std::vector<std::vector<Task>>;

/// All that a strategy decides: who attends to what, and in which order. The transfers follow.
struct Schedule {
  Patches patches;
  std::vector<Step> steps;
  std::vector<Ranks> lists;  ///< Of owners.
  /// By step, and never falling. The inputs of a step set out two steps ahead, and up to three
  /// stages ahead where there is room. May be empty.
  std::vector<int> stages;
  /// Whether instead all of stage n + 2 sets out when stage n has been attended.
  bool whole_stages = false;
  bool prune_by_mask = false;  ///< Whether to fetch only the keys that the mask names.
  /// Whether keys travel only where a dynamic mask names them. Workers must keep their own queries.
  bool gate_keys = false;
  /// Whether a worker keeps each owner's rows together, so that they come in fewer copies, and not
  /// each patch's, so that launches see fewer runs. Not with relays.
  bool group_by_owner = false;
  bool overlap = true;

  Owners add(Ranks list) {
    lists.push_back(std::move(list));
    return static_cast<Owners>(lists.size() - 1);
  }
  const Ranks& operator[](Owners owners) const { return lists[static_cast<std::size_t>(owners)]; }

  bool operator==(const Schedule&) const = default;
};

/// Pipelines a deal over groups of patches, fetching everything from its owner. Without
/// `overlap` there is one step.
Schedule schedule_direct(const Problem& problem, const Fabric& fabric, const Deal& deal,
                         bool overlap, KnownRounds& known);

/// With this many planes for each worker, a torus needs about one extra copy of each tensor.
constexpr int kLeastTorusRounds = 3;

/// Attends to the nodes' rows as they arrive: first each node's queries to the keys of the worker's
/// own node, then all queries to each node's keys, and while the last of those are attended the
/// outputs go home, node by node. Without `overlap` there is one step. The planes must be whole.
///
/// `squeeze` trades time for memory: from 1 up a round's queries wait for the end of the round
/// before, and each further level makes the stages smaller.
Schedule schedule_torus(const Problem& problem, const Fabric& fabric, const Deal& deal,
                        bool overlap, int squeeze);

/// Each worker gathers the queries and keys of its owners, and those keys then travel round the
/// workers of the plane. Only the ring overlaps attention.
Schedule schedule_mesh(const Problem& problem, const Fabric& fabric, const Assignment& assignment);

/// Queries stay, and whole shards of keys travel from each rank to the next.
Schedule schedule_ring(const Problem& problem, const Fabric& fabric);

}  // namespace seqweave::planner
