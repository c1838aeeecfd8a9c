#include "planner/schedule.hpp"

#include <map>
#include <numeric>

#include "base/arithmetic.hpp"

namespace seqweave::planner {
namespace {

/// How many times a rank's share of all queries fills its processors with tiles.
std::int64_t waves(const Problem& problem, const Fabric& fabric) {
  constexpr std::int64_t kTileRows = 128;
  return problem.tokens() * problem.shape().planes() /
         (kTileRows * problem.ranks() * fabric.processors);
}

/// More rounds hide more of the transfers and need less memory, but each launch ends with a
/// partly empty wave.
int count_rounds(const Problem& problem, const Fabric& fabric, std::int64_t most) {
  constexpr std::int64_t kLeastWaves = 4;
  if (problem.ranks() == 1 && problem.shard(0).in_place) {
    return 1;
  }
  return static_cast<int>(std::clamp<std::int64_t>(waves(problem, fabric) / kLeastWaves, 1, most));
}

/// Deals the planes to rounds so that each worker has about the same work in every round.
std::vector<std::vector<int>> deal_rounds(const Problem& problem, const Assignment& assignment,
                                          int rounds) {
  const auto work = work_by_owner(problem);
  std::vector<std::map<int, std::int64_t>> plane_loads(work.size());
  std::vector<std::int64_t> heaviest(work.size());
  for (std::size_t plane = 0; plane < work.size(); ++plane) {
    for (int owner = 0; owner < problem.ranks(); ++owner) {
      std::int64_t& load = plane_loads[plane][assignment[plane][owner]];
      load += work[plane][owner] + 1;
      heaviest[plane] = std::max(heaviest[plane], load);
    }
  }
  std::vector<int> planes(work.size());
  std::iota(planes.begin(), planes.end(), 0);
  std::ranges::stable_sort(planes, std::greater{}, [&](int plane) { return heaviest[plane]; });

  std::vector<std::vector<int>> dealt(rounds);
  std::vector round_loads(rounds, std::vector<std::int64_t>(problem.ranks()));
  for (const int plane : planes) {
    const auto lightest = std::ranges::min_element(round_loads, {}, [&](const auto& loads) {
      std::int64_t total = 0;
      for (const auto& [worker, load] : plane_loads[plane]) {
        total += loads[worker];
      }
      return total;
    });
    for (const auto& [worker, load] : plane_loads[plane]) {
      (*lightest)[worker] += load;
    }
    dealt[lightest - round_loads.begin()].push_back(plane);
  }
  std::erase_if(dealt, [](const auto& round) { return round.empty(); });
  for (auto& round : dealt) {
    std::ranges::sort(round);
  }
  return dealt;
}

/// Cuts a round into steps: the step from which the queries and the keys of the owner at each
/// distance from the worker are used. The text is used from the first.
struct Stages {
  std::vector<int> query;
  std::vector<int> key;

  /// One step.
  static Stages whole(int ranks) { return {std::vector(ranks, 0), std::vector(ranks, 0)}; }

  /// Starts on the worker's own tokens, while nothing has arrived.
  static Stages opening(int ranks) {
    Stages stages = whole(ranks);
    for (int distance = 1; distance < ranks; ++distance) {
      stages.query[distance] = stages.key[distance] = distance < ceil_div(ranks, 2) ? 1 : 2;
    }
    return stages;
  }

  /// Ends on the worker's own queries, while the others' outputs go home.
  static Stages closing(int ranks) {
    Stages stages = whole(ranks);
    for (int distance = 0; distance < ranks; ++distance) {
      stages.query[distance] = distance == 0 ? 2 : static_cast<int>(distance > ranks / 2);
    }
    return stages;
  }

  static constexpr int kCount = 3;
};

/// One worker's part of one plane.
struct Job {
  int plane;
  int worker;
  const std::vector<int>& workers;  ///< By owner.
  bool counts_text_keys;            ///< For the text queries; one worker of a plane does.
};

void add_job(const Problem& problem, const Job& job, const Stages& stages, std::span<Step> steps) {
  const int ranks = problem.ranks();
  const bool has_text = problem.shape().text_tokens > 0;
  for (int stage = 0; stage < Stages::kCount; ++stage) {
    Task fresh{.plane = job.plane};    // Queries that start now, against all the keys so far.
    Task running{.plane = job.plane};  // Queries that started earlier, against the new keys.
    // No key is fetched for text queries: each worker covers the owners whose queries it has.
    Task text{.plane = job.plane, .query_owners = {kText}};
    for (int distance = 0; distance < ranks; ++distance) {
      const int owner = (job.worker + distance) % ranks;
      const bool ours = job.workers[owner] == job.worker;
      if (ours && stages.query[distance] <= stage) {
        (stages.query[distance] == stage ? fresh : running).query_owners.push_back(owner);
      }
      if (stages.key[distance] <= stage) {
        fresh.key_owners.push_back(owner);
      }
      if (stages.key[distance] == stage) {
        running.key_owners.push_back(owner);
        if (ours && has_text) {
          text.key_owners.push_back(owner);
        }
      }
    }
    if (has_text) {
      fresh.key_owners.push_back(kText);
    }
    if (has_text && job.counts_text_keys && stage == 0) {
      text.key_owners.push_back(kText);
    }
    for (Task* task : {&text, &fresh, &running}) {
      if (!task->query_owners.empty() && !task->key_owners.empty()) {
        steps[stage][job.worker].push_back(std::move(*task));
      }
    }
  }
}

bool moves_queries(const Assignment& assignment, const std::vector<int>& planes) {
  return std::ranges::any_of(planes, [&](int plane) {
    int owner = 0;
    return std::ranges::any_of(assignment[plane], [&](int worker) { return worker != owner++; });
  });
}

}  // namespace

Schedule schedule_direct(const Problem& problem, const Fabric& fabric, const Assignment& assignment,
                         bool overlap) {
  constexpr std::int64_t kMostRounds = 6;
  constexpr std::int64_t kLeastWavesToCut = 6;
  const int ranks = problem.ranks();
  const auto rounds =
      deal_rounds(problem, assignment, overlap ? count_rounds(problem, fabric, kMostRounds) : 1);
  const bool cut =
      overlap && ranks > 1 && waves(problem, fabric) >= kLeastWavesToCut * std::ssize(rounds);

  Schedule schedule;
  for (const std::vector<int>& planes : rounds) {
    Stages stages = Stages::whole(ranks);
    if (cut && &planes == &rounds.front()) {
      stages = Stages::opening(ranks);
    } else if (cut && &planes == &rounds.back() && moves_queries(assignment, planes)) {
      stages = Stages::closing(ranks);
    }
    schedule.steps.insert(schedule.steps.end(), Stages::kCount, Step(ranks));
    for (const int plane : planes) {
      const std::vector<int>& workers = assignment[plane];
      for (int worker = 0; worker < ranks; ++worker) {
        if (std::ranges::find(workers, worker) != workers.end()) {
          add_job(problem, {plane, worker, workers, worker == workers[plane % ranks]}, stages,
                  std::span(schedule.steps).last(Stages::kCount));
        }
      }
    }
  }
  std::erase_if(schedule.steps, [](const Step& step) {
    return std::ranges::all_of(step, &std::vector<Task>::empty);
  });
  return schedule;
}

Schedule schedule_ring(const Problem& problem, const Fabric& fabric) {
  // A ring pipelines by itself; its rounds only bound the memory.
  constexpr std::int64_t kMostRounds = 3;
  const int ranks = problem.ranks();
  const bool has_text = problem.shape().text_tokens > 0;
  Schedule schedule;
  for (const std::vector<int>& planes : deal_rounds(problem, assign_own_tokens(problem),
                                                    count_rounds(problem, fabric, kMostRounds))) {
    for (int hop = 0; hop < ranks; ++hop) {
      Step& step = schedule.steps.emplace_back(ranks);
      for (int worker = 0; worker < ranks; ++worker) {
        for (const int plane : planes) {
          Task task{plane, {worker}, {(worker + ranks - hop) % ranks}, std::nullopt};
          if (hop > 1) {
            task.relay = (worker + ranks - 1) % ranks;
          }
          if (hop == 0 && has_text) {
            Task text{plane, {kText}, {worker}, std::nullopt};
            if (worker == plane % ranks) {
              text.key_owners.push_back(kText);
            }
            step[worker].push_back(std::move(text));
            task.key_owners.push_back(kText);
          }
          step[worker].push_back(std::move(task));
        }
      }
    }
  }
  return schedule;
}

}  // namespace seqweave::planner
