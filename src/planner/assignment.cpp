#include "planner/assignment.hpp"

#include <map>
#include <numeric>

namespace seqweave::planner {

Ranks all_ranks(const Problem& problem) {
  Ranks ranks(problem.ranks());
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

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

bool has_whole_planes(const Assignment& assignment) {
  return std::ranges::all_of(assignment, [](const std::vector<int>& workers) {
    return std::ranges::count(workers, workers.front()) == std::ssize(workers);
  });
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
  return assign_within_groups(work_by_owner(problem), {all_ranks(problem)});
}

Assignment assign_own_tokens(const Problem& problem) {
  Assignment assignment(problem.shape().planes(), all_ranks(problem));
  return assignment;
}

}  // namespace seqweave::planner
