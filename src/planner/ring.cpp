#include <deque>
#include <map>

#include "planner/rounds.hpp"
#include "planner/schedule.hpp"

namespace seqweave::planner {
namespace {

/// The workers of one plane, node by node, each with the owners whose queries it attends.
struct Ring {
  Ranks workers;
  std::vector<Owners> owners;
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
Ring make_ring(const Nodes& nodes, const std::vector<int>& worker_of, bool nested,
               Schedule& schedule) {
  std::map<int, Ranks> owners;
  for (const int owner : nodes.order()) {
    owners[worker_of[owner]].push_back(owner);
  }
  Ring ring;
  std::map<int, int> counts;
  for (const int rank : nodes.order()) {
    if (const auto found = owners.find(rank); found != owners.end()) {
      ring.workers.push_back(rank);
      ring.owners.push_back(schedule.add(std::move(found->second)));
      ++counts[nodes.of(rank)];
    }
  }
  const int first = counts.begin()->second;
  const bool even = std::ranges::all_of(counts, [&](auto count) { return count.second == first; });
  ring.lap = nested && even ? first : static_cast<int>(ring.workers.size());
  return ring;
}

/// A plane on its way round a ring.
struct Tour {
  int plane;
  const Ring* ring;
  std::vector<int> held;  ///< By position: the position whose keys it has.
};

void add_start(const Problem& problem, Tour& tour, Schedule& schedule) {
  const int size = static_cast<int>(tour.ring->workers.size());
  for (int position = 0; position < size; ++position) {
    const Owners owners = tour.ring->owners[position];
    Owners keys = owners;
    std::vector<Task>& tasks = schedule.steps.back()[tour.ring->workers[position]];
    if (problem.shape().text_tokens > 0) {
      Ranks with_text = schedule[owners];
      with_text.push_back(kText);
      keys = schedule.add(std::move(with_text));
      tasks.push_back(
          {tour.plane, schedule.add({kText}), position == tour.plane % size ? keys : owners});
    }
    tasks.push_back({tour.plane, owners, keys});
    tour.held.push_back(position);
  }
}

void add_relays(int hop, Tour& tour, Step& step) {
  const Ring& ring = *tour.ring;
  const std::vector<int> before = tour.held;
  for (int position = 0; position < std::ssize(before); ++position) {
    const int source = ring.source(position, hop);
    tour.held[position] = before[source];
    step[ring.workers[position]].push_back(
        {tour.plane, ring.owners[position], ring.owners[before[source]], ring.workers[source]});
  }
}

/// Appends a step for each hop of the longest ring.
void add_tours(const Problem& problem, std::vector<Tour> tours, Schedule& schedule) {
  std::vector<Step>& steps = schedule.steps;
  for (int hop = 0; !tours.empty(); ++hop) {
    Step& step = steps.emplace_back(problem.ranks());
    for (std::size_t worker = 0; hop > 1 && worker < step.size(); ++worker) {
      step[worker].reserve(steps[steps.size() - 2][worker].size());
    }
    for (Tour& tour : tours) {
      hop == 0 ? add_start(problem, tour, schedule) : add_relays(hop, tour, step);
    }
    std::erase_if(tours, [&](const Tour& tour) { return std::ssize(tour.held) == hop + 1; });
  }
}

}  // namespace

Schedule schedule_mesh(const Problem& problem, const Fabric& fabric, const Assignment& assignment) {
  const Nodes nodes(fabric);
  Schedule schedule{whole_planes(problem)};
  std::deque<Ring> rings;
  std::vector<Tour> tours;
  tours.reserve(assignment.size());
  for (int plane = 0; plane < problem.shape().planes(); ++plane) {
    tours.push_back(
        {plane, &rings.emplace_back(make_ring(nodes, assignment[plane], true, schedule))});
  }
  add_tours(problem, std::move(tours), schedule);
  return schedule;
}

Schedule schedule_ring(const Problem& problem, const Fabric& fabric) {
  // A ring pipelines by itself; its rounds only bound the memory.
  constexpr std::int64_t kMostRounds = 3;
  const Deal deal = {whole_planes(problem), assign_own_tokens(problem)};
  Schedule schedule{deal.patches};
  const Ring ring = make_ring(Nodes(fabric), deal.assignment.front(), false, schedule);
  for (const Round& planes :
       deal_rounds(problem, deal, count_rounds(problem, fabric, kMostRounds))) {
    std::vector<Tour> tours;
    for (const int plane : planes) {
      tours.push_back({plane, &ring});
    }
    add_tours(problem, std::move(tours), schedule);
  }
  return schedule;
}

}  // namespace seqweave::planner
