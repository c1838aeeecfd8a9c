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

}  // namespace

Schedule schedule_torus(const Problem& problem, const Fabric& fabric, const Assignment& assignment,
                        bool overlap) {
  // Beyond these, launches shrink and little more is hidden.
  constexpr int kMostSlices = 8;
  constexpr int kMostRounds = 6;
  const Nodes nodes(fabric);
  const int slices = std::min(nodes.count(), kMostSlices);
  if (!overlap || slices == 1) {
    return schedule_direct(problem, fabric, assignment, overlap);
  }
  const Tiler tiler(problem, assignment, slices, [&](int worker, int owner) {
    const int distance = (nodes.of(owner) + nodes.count() - nodes.of(worker)) % nodes.count();
    return static_cast<int>(ceil_div(std::int64_t{distance} * (slices - 1), nodes.count() - 1));
  });
  const auto dealt =
      deal_rounds(problem, assignment, std::min(most_planes(assignment), kMostRounds));

  // A stage has the keys of one slice. Only the first has to wait for queries, and only the last
  // has outputs that nothing later would hide, so only those two go slice by slice.
  Schedule schedule{.whole_stages = true};
  int stage = 0;
  for (const Planes& planes : dealt) {
    Tiling tiling;
    for (int keys = 0; keys < slices; ++keys, ++stage) {
      const bool closes = &planes == &dealt.back() && keys == slices - 1;
      if (stage == 0 || closes) {
        for (int turn = 0; turn < slices; ++turn) {
          tiling.push_back({{only(closes ? (turn + 1) % slices : turn), only(keys)}});
        }
      } else {
        tiling.push_back({{{0, slices}, only(keys)}});
      }
      schedule.stages.resize(schedule.steps.size() + tiling.size(), stage);
    }
    tiler.add(planes, tiling, schedule.steps);
  }
  return schedule;
}

}  // namespace seqweave::planner
