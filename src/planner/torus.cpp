#include <cmath>
#include <map>

#include "base/arithmetic.hpp"
#include "planner/tiling.hpp"

namespace seqweave::planner {
namespace {

constexpr Slices only(int slice) { return {slice, slice + 1}; }

/// The most planes that one worker has a part in.
int most_planes(const Assignment& assignment) {
  std::map<int, int> counts;
  int most = 0;
  for (Ranks workers : assignment) {
    std::ranges::sort(workers);
    workers.erase(std::unique(workers.begin(), workers.end()), workers.end());
    for (const int worker : workers) {
      most = std::max(most, ++counts[worker]);
    }
  }
  return most;
}

/// Into how many parts to cut each node's rows, so that a stage's keys and values fit in one shard.
/// Uncut, a stage has `planes` whole planes' worth.
int count_parts(const Problem& problem, const Nodes& nodes, double planes, int squeeze) {
  const double shards = 2 * planes * problem.ranks() / problem.shape().planes();
  const int members = problem.ranks() / nodes.count();
  int parts = std::min(static_cast<int>(std::ceil(shards)), 4);
  for (int level = 1; level < squeeze && parts < members; ++level) {
    // The largest part decides, so the next step is to more parts that are equal.
    while (members % ++parts != 0) {
    }
  }
  return std::min(parts, members);
}

}  // namespace

Schedule schedule_torus(const Problem& problem, const Fabric& fabric, const Deal& deal,
                        bool overlap, int squeeze) {
  // Beyond these, launches shrink and little more is hidden.
  constexpr int kMostSlices = 8;
  constexpr int kMostRounds = 6;
  const Nodes nodes(fabric);
  const int far_slices = std::min(nodes.count(), kMostSlices);
  if (!overlap || far_slices == 1) {
    KnownRounds none;
    return schedule_direct(problem, fabric, deal, overlap, none);
  }
  const int planes_each = most_planes(deal.assignment);
  const auto dealt = deal_rounds(problem, deal, std::min(planes_each, kMostRounds));
  const int parts = count_parts(
      problem, nodes, static_cast<double>(planes_each) / std::ssize(dealt) / far_slices, squeeze);
  const int slices = far_slices * parts;
  const Tiler tiler(problem, deal, slices, [&](int worker, int owner) {
    const int distance = (nodes.of(owner) + nodes.count() - nodes.of(worker)) % nodes.count();
    const auto slice = ceil_div(std::int64_t{distance} * (far_slices - 1), nodes.count() - 1);
    return static_cast<int>(slice) * parts + nodes.index(owner) % parts;
  });

  // A stage has the keys of one slice. Only the first has to wait for queries, and only the last
  // has outputs that nothing later would hide, so only those two go node by node. Rounds that are
  // kept apart each have such a first and last, and an empty stage between them.
  const bool apart = squeeze > 0;
  Schedule schedule{.patches = deal.patches, .whole_stages = true};
  int stage = 0;
  for (const Round& planes : dealt) {
    Tiling tiling;
    for (int keys = 0; keys < slices; ++keys, ++stage) {
      const bool opens = (apart || &planes == &dealt.front()) && keys == 0;
      const bool closes = (apart || &planes == &dealt.back()) && keys == slices - 1;
      if (opens || closes) {
        for (int turn = 0; turn < far_slices; ++turn) {
          const int first = (closes ? (turn + 1) % far_slices : turn) * parts;
          tiling.push_back({{{first, first + parts}, only(keys)}});
        }
      } else {
        tiling.push_back({{{0, slices}, only(keys)}});
      }
      schedule.stages.resize(schedule.steps.size() + tiling.size(), stage);
    }
    tiler.add(planes, tiling, schedule);
    stage += apart ? 1 : 0;
  }
  drop_empty_steps(schedule);
  return schedule;
}

}  // namespace seqweave::planner
