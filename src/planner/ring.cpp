#include <map>

#include "planner/rounds.hpp"
#include "planner/schedule.hpp"

namespace seqweave::planner {
namespace {

/// The workers of one plane, node by node, each with the owners whose queries it attends.
struct Ring {
  Ranks workers;
  std::vector<Ranks> owners;
  /// The keys go round each run of this many workers, and then all move on to the next run.
  int lap = 0;

  /// The position whose keys come to `position` at a hop.
  int source(int position, int hop) const {
    const int size = static_cast<int>(workers.size());
    return hop % lap == 0 ? (position + size - lap) % size
                          : position - position % lap + (position + lap - 1) % lap;
  }
};

/// With `nested`, and as many workers on each of its nodes, keys enter each node once.
Ring make_ring(const Nodes& nodes, const std::vector<int>& worker_of, bool nested) {
  std::map<int, Ranks> owners;
  for (const int owner : nodes.order()) {
    owners[worker_of[owner]].push_back(owner);
  }
  Ring ring;
  std::map<int, int> counts;
  for (const int rank : nodes.order()) {
    if (const auto found = owners.find(rank); found != owners.end()) {
      ring.workers.push_back(rank);
      ring.owners.push_back(std::move(found->second));
      ++counts[nodes.of(rank)];
    }
  }
  const int first = counts.begin()->second;
  const bool even = std::ranges::all_of(counts, [&](auto count) { return count.second == first; });
  ring.lap = nested && even ? first : static_cast<int>(ring.workers.size());
  return ring;
}

/// Adds a step for each hop, from `first_step` on.
void add_ring(const Problem& problem, int plane, const Ring& ring, std::size_t first_step,
              std::vector<Step>& steps) {
  const int size = static_cast<int>(ring.workers.size());
  steps.resize(std::max(steps.size(), first_step + size), Step(problem.ranks()));
  for (int position = 0; position < size; ++position) {
    const Ranks& owners = ring.owners[position];
    Task task{plane, owners, owners};
    std::vector<Task>& first = steps[first_step][ring.workers[position]];
    if (problem.shape().text_tokens > 0) {
      first.push_back({plane, {kText}, owners});
      if (position == plane % size) {
        first.back().key_owners.push_back(kText);
      }
      task.key_owners.push_back(kText);
    }
    first.push_back(std::move(task));
  }
  std::vector<Ranks> held = ring.owners;
  for (int hop = 1; hop < size; ++hop) {
    std::vector<Ranks> next;
    for (int position = 0; position < size; ++position) {
      const int source = ring.source(position, hop);
      next.push_back(std::move(held[source]));
      steps[first_step + hop][ring.workers[position]].push_back(
          {plane, ring.owners[position], next.back(), ring.workers[source]});
    }
    held = std::move(next);
  }
}

}  // namespace

Schedule schedule_mesh(const Problem& problem, const Fabric& fabric, const Assignment& assignment) {
  const Nodes nodes(fabric);
  Schedule schedule;
  for (int plane = 0; plane < problem.shape().planes(); ++plane) {
    add_ring(problem, plane, make_ring(nodes, assignment[plane], true), 0, schedule.steps);
  }
  return schedule;
}

Schedule schedule_ring(const Problem& problem, const Fabric& fabric) {
  // A ring pipelines by itself; its rounds only bound the memory.
  constexpr std::int64_t kMostRounds = 3;
  const Assignment assignment = assign_own_tokens(problem);
  const Ring ring = make_ring(Nodes(fabric), assignment.front(), false);
  Schedule schedule;
  for (const Planes& planes :
       deal_rounds(problem, assignment, count_rounds(problem, fabric, kMostRounds))) {
    const std::size_t first_step = schedule.steps.size();
    for (const int plane : planes) {
      add_ring(problem, plane, ring, first_step, schedule.steps);
    }
  }
  return schedule;
}

}  // namespace seqweave::planner
