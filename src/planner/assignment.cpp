#include "planner/assignment.hpp"

#include <map>
#include <numeric>

#include "planner/traffic.hpp"

namespace seqweave::planner {

PlaneTable<std::int64_t> work_by_owner(const Problem& problem) {
  PlaneTable<std::int64_t> work;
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

Assignment assign_whole_heads(const Problem& problem) {
  std::vector<std::int64_t> plane_work;
  for (const auto& row : work_by_owner(problem)) {
    // The 1 spreads planes with an empty mask too: they still cost their transfers.
    plane_work.push_back(std::reduce(row.begin(), row.end(), std::int64_t{1}));
  }
  std::vector<int> planes(plane_work.size());
  std::iota(planes.begin(), planes.end(), 0);
  std::ranges::stable_sort(planes, std::greater{}, [&](int plane) { return plane_work[plane]; });

  Assignment assignment(planes.size());
  std::vector<std::int64_t> rank_work(problem.ranks());
  for (const int plane : planes) {
    const auto lightest = std::ranges::min_element(rank_work);
    *lightest += plane_work[plane];
    assignment[plane].assign(problem.ranks(), static_cast<int>(lightest - rank_work.begin()));
  }
  return assignment;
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
  Traffic traffic(problem);
  for (int plane = 0; plane < problem.shape().planes(); ++plane) {
    std::map<int, std::vector<int>> jobs;
    for (int owner = 0; owner < ranks; ++owner) {
      const int worker = assignment[plane][owner];
      jobs[worker].push_back(owner);
      pairs[worker] += work[plane][owner];
      rows[owner] += worker == owner ? 0 : problem.shard(owner).rows;
    }
    for (const auto& [worker, owners] : jobs) {
      rows[worker] += traffic.query_rows(worker, owners) + traffic.key_rows(plane, worker, owners);
    }
  }
  const auto arithmetic = static_cast<double>(std::ranges::max(pairs));
  const double link = kPairsPerRow * static_cast<double>(std::ranges::max(rows));
  return std::max(arithmetic, link) + kExposed * std::min(arithmetic, link);
}

}  // namespace seqweave::planner
