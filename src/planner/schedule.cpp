#include "planner/schedule.hpp"

#include <map>
#include <span>

#include "base/arithmetic.hpp"
#include "planner/pipeline.hpp"

namespace seqweave::planner {
namespace {

/// Seen from a worker, the owners fall into slices, the nearest first.
using Slices = Range<struct SliceUnit>;

/// Some slices' queries attend to some slices' keys. The text's keys are in slice 0.
struct Tile {
  Slices queries;
  Slices keys;
};

/// The tiles of each step of a round. Together they cover each pair of slices once.
using Tiling = std::vector<std::vector<Tile>>;

constexpr Slices only(int slice) { return {slice, slice + 1}; }

/// Appends rounds to a schedule.
class Rounds {
 public:
  /// `slice_of(worker, owner)` is below `slices`.
  template <class SliceOf>
  Rounds(const Problem& problem, const Assignment& assignment, int slices, const SliceOf& slice_of)
      : assignment_(assignment),
        ranks_(problem.ranks()),
        has_text_(problem.shape().text_tokens > 0),
        owners_(ranks_, std::vector<Ranks>(slices)) {
    for (int worker = 0; worker < ranks_; ++worker) {
      for (int distance = 0; distance < ranks_; ++distance) {
        const int owner = (worker + distance) % ranks_;
        owners_[worker][slice_of(worker, owner)].push_back(owner);
      }
    }
  }

  void add(const Planes& planes, const Tiling& tiling, std::vector<Step>& steps) const {
    steps.insert(steps.end(), tiling.size(), Step(ranks_));
    for (const int plane : planes) {
      std::vector<bool> done(ranks_);
      for (const int worker : assignment_[plane]) {
        if (!done[worker]) {
          add_job(plane, worker, tiling, std::span(steps).last(tiling.size()));
        }
        done[worker] = true;
      }
    }
  }

 private:
  /// The owners in some slices: all of them, or those whose queries the worker attends in `plane`.
  Ranks owners(int worker, Slices slices, std::optional<int> plane = std::nullopt) const {
    Ranks found;
    for (std::int64_t slice = slices.begin; slice < slices.end; ++slice) {
      for (const int owner : owners_[worker][slice]) {
        if (!plane || assignment_[*plane][owner] == worker) {
          found.push_back(owner);
        }
      }
    }
    return found;
  }

  void add_job(int plane, int worker, const Tiling& tiling, std::span<Step> steps) const {
    std::int64_t arrived = 0;
    for (std::size_t step = 0; step < tiling.size(); ++step) {
      Slices fresh = {arrived, arrived};
      std::vector<Task> tasks(1);
      for (const Tile& tile : tiling[step]) {
        tasks.push_back({plane, owners(worker, tile.queries, plane), owners(worker, tile.keys)});
        if (has_text_ && tile.keys.begin == 0) {
          tasks.back().key_owners.push_back(kText);
        }
        arrived = fresh.end = std::max(arrived, tile.keys.end);
      }
      // No key is fetched for text queries: each worker covers the owners whose queries it has,
      // and one worker of the plane covers the text.
      if (has_text_) {
        tasks[0] = {plane, {kText}, owners(worker, fresh, plane)};
        if (step == 0 && worker == assignment_[plane][plane % ranks_]) {
          tasks[0].key_owners.push_back(kText);
        }
      }
      for (Task& task : tasks) {
        if (!task.query_owners.empty() && !task.key_owners.empty()) {
          steps[step][worker].push_back(std::move(task));
        }
      }
    }
  }

  const Assignment& assignment_;
  int ranks_;
  bool has_text_;
  std::vector<std::vector<Ranks>> owners_;  ///< By worker and slice.
};

bool moves_queries(const Assignment& assignment, const Planes& planes) {
  return std::ranges::any_of(planes, [&](int plane) {
    int owner = 0;
    return std::ranges::any_of(assignment[plane], [&](int worker) { return worker != owner++; });
  });
}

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

Schedule schedule_direct(const Problem& problem, const Fabric& fabric, const Assignment& assignment,
                         bool overlap) {
  constexpr std::int64_t kMostRounds = 6;
  constexpr std::int64_t kLeastWavesToCut = 6;
  const int ranks = problem.ranks();
  auto dealt =
      deal_rounds(problem, assignment, overlap ? count_rounds(problem, fabric, kMostRounds) : 1);
  const bool cut =
      overlap && ranks > 1 && waves(problem, fabric) >= kLeastWavesToCut * std::ssize(dealt);

  const Nodes nodes(fabric);
  smooth_pipeline(problem, nodes, assignment, dealt);

  // The worker itself; then the rest of its node or, on one node, half of the ranks; then all else.
  const Rounds rounds(problem, assignment, 3, [&](int worker, int owner) {
    const bool near = nodes.count() > 1 ? nodes.of(owner) == nodes.of(worker)
                                        : (owner + ranks - worker) % ranks < ceil_div(ranks, 2);
    return static_cast<int>(owner != worker) + static_cast<int>(!near);
  });
  constexpr Slices kAll = {0, 3};
  const Tiling whole = {{{kAll, kAll}}};
  // Starts on the worker's own tokens, while nothing has arrived.
  const Tiling opening = {{{only(0), only(0)}},
                          {{only(1), {0, 2}}, {only(0), only(1)}},
                          {{only(2), kAll}, {{0, 2}, only(2)}}};
  // Ends on the worker's own queries, while the others' outputs go home.
  const Tiling closing = {{{only(2), kAll}}, {{only(1), kAll}}, {{only(0), kAll}}};

  Schedule schedule;
  for (const Planes& planes : dealt) {
    const bool closes = cut && &planes == &dealt.back() && moves_queries(assignment, planes);
    const Tiling& later = closes ? closing : whole;
    rounds.add(planes, cut && &planes == &dealt.front() ? opening : later, schedule.steps);
  }
  std::erase_if(schedule.steps, [](const Step& step) {
    return std::ranges::all_of(step, &std::vector<Task>::empty);
  });
  return schedule;
}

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
  const Rounds rounds(problem, assignment, slices, [&](int worker, int owner) {
    const int distance = (nodes.of(owner) + nodes.count() - nodes.of(worker)) % nodes.count();
    return ceil_div(std::int64_t{distance} * (slices - 1), nodes.count() - 1);
  });
  const auto dealt =
      deal_rounds(problem, assignment, std::min(most_planes(assignment), kMostRounds));

  // A stage has the keys of one slice. Only the first has to wait for queries, and only the last
  // has outputs that nothing later would hide, so only those two go slice by slice.
  Schedule schedule;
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
    rounds.add(planes, tiling, schedule.steps);
  }
  return schedule;
}

}  // namespace seqweave::planner
