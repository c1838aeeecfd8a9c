#include "planner/assignment.hpp"

#include <map>
#include <numeric>

#include "planner/traffic.hpp"

namespace seqweave::planner {

Work work_by_owner(const Problem& problem) {
  Work work;
  std::map<int, int> first_with_pattern;
  for (int plane = 0; plane < problem.shape().planes(); ++plane) {
    const int twin = first_with_pattern.emplace(problem.pattern_index(plane), plane).first->second;
    std::vector<std::int64_t> row(problem.ranks());
    for (int owner = 0; owner < problem.ranks(); ++owner) {
      row[owner] =
          twin < plane ? work[twin][owner] : problem.pairs(plane, problem.shard(owner).tokens);
    }
    work.push_back(std::move(row));
  }
  return work;
}

std::int64_t busiest(const Work& work, const Assignment& assignment) {
  std::vector<std::int64_t> loads(work.front().size());
  for (std::size_t plane = 0; plane < work.size(); ++plane) {
    for (std::size_t owner = 0; owner < loads.size(); ++owner) {
      loads[assignment[plane][owner]] += work[plane][owner];
    }
  }
  return std::ranges::max(loads);
}

std::vector<PlaneWork> heaviest_first(const Work& work, const Ranks& owners) {
  std::vector<PlaneWork> planes;
  for (int plane = 0; plane < std::ssize(work); ++plane) {
    planes.push_back({plane, 1});
    for (const int owner : owners) {
      planes.back().work += work[plane][owner];
    }
  }
  std::ranges::stable_sort(planes, std::greater{}, &PlaneWork::work);
  return planes;
}

Assignment assign_within_groups(const Work& work, const std::vector<Ranks>& groups) {
  Assignment assignment(work.size(), std::vector<int>(work.front().size()));
  for (const Ranks& group : groups) {
    std::vector<std::int64_t> loads(group.size());
    for (const PlaneWork plane : heaviest_first(work, group)) {
      const auto lightest = std::ranges::min_element(loads);
      *lightest += plane.work;
      for (const int owner : group) {
        assignment[plane.plane][owner] = group[lightest - loads.begin()];
      }
    }
  }
  return assignment;
}

Assignment assign_whole_heads(const Problem& problem) {
  Ranks all(problem.ranks());
  std::iota(all.begin(), all.end(), 0);
  return assign_within_groups(work_by_owner(problem), {all});
}

Assignment assign_own_tokens(const Problem& problem) {
  std::vector<int> owners(problem.ranks());
  std::iota(owners.begin(), owners.end(), 0);
  Assignment assignment(problem.shape().planes(), owners);
  return assignment;
}

double estimate_cost(const Problem& problem, const Assignment& assignment) {
  // A row of 16-bit elements crosses a 40 GB/s link in the time that 600 TFLOP/s attends this many
  // pairs, whatever the head size.
  constexpr double kPairsPerRow = 7500;
  // The part of the shorter of link and arithmetic that the longer fails to hide.
  constexpr double kExposed = 0.2;

  const int ranks = problem.ranks();
  const auto work = work_by_owner(problem);
  std::vector<std::int64_t> pairs(ranks);
  std::vector<std::int64_t> rows(ranks);
  const Nodes node(Fabric::uniform(ranks, 1, Route::Direct));
  Traffic traffic(problem, node);
  for (int plane = 0; plane < problem.shape().planes(); ++plane) {
    std::map<int, std::vector<int>> jobs;
    for (int owner = 0; owner < ranks; ++owner) {
      const int worker = assignment[plane][owner];
      jobs[worker].push_back(owner);
      pairs[worker] += work[plane][owner];
      const std::int64_t outputs = worker == owner ? 0 : problem.shard(owner).rows;
      rows[owner] += outputs;
      rows[worker] -= outputs;
    }
    for (const auto& [worker, owners] : jobs) {
      rows[worker] += traffic.rows(plane, worker, owners);
    }
  }
  const auto arithmetic = static_cast<double>(std::ranges::max(pairs));
  const double link = kPairsPerRow * static_cast<double>(std::ranges::max(rows));
  return std::max(arithmetic, link) + kExposed * std::min(arithmetic, link);
}

}  // namespace seqweave::planner
