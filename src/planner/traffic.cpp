#include "planner/traffic.hpp"

namespace seqweave::planner {
namespace {

/// The owners, by what `group_of` makes of their workers.
template <class GroupOf>
std::map<int, Ranks> group_owners(const std::vector<int>& workers, const GroupOf& group_of) {
  std::map<int, Ranks> groups;
  for (int owner = 0; owner < std::ssize(workers); ++owner) {
    groups[group_of(workers[owner])].push_back(owner);
  }
  return groups;
}

}  // namespace

std::int64_t Traffic::rows(int plane, int worker, const Ranks& owners) {
  Demand& wanted = demand(plane, owners);
  std::int64_t tokens = wanted.size - held(wanted, worker);
  for (const int owner : owners) {
    tokens += owner == worker ? 0 : problem_.shard(owner).rows;
  }
  return 2 * tokens;
}

std::int64_t Traffic::network_rows(int plane, int node, const Ranks& owners) {
  Demand& wanted = demand(plane, owners);
  std::int64_t tokens = wanted.size;
  for (const int member : nodes_.members(node)) {
    tokens -= held(wanted, member);
  }
  for (const int owner : owners) {
    tokens += nodes_.of(owner) == node ? 0 : problem_.shard(owner).rows;
  }
  return 2 * tokens;
}

std::int64_t Traffic::plane_rows(int plane, const std::vector<int>& workers) {
  std::int64_t total = 0;
  for (const auto& [worker, owners] : group_owners(workers, std::identity())) {
    total += rows(plane, worker, owners);
  }
  return total;
}

std::int64_t Traffic::all_rows(const Assignment& assignment) {
  std::int64_t total = 0;
  for (int plane = 0; plane < std::ssize(assignment); ++plane) {
    total += plane_rows(plane, assignment[plane]);
  }
  return total;
}

std::int64_t Traffic::price(int plane, const std::vector<int>& workers) {
  std::int64_t total = plane_rows(plane, workers);
  if (nodes_.count() > 1) {
    for (const auto& [node, owners] :
         group_owners(workers, [&](int worker) { return nodes_.of(worker); })) {
      total += kNetworkPrice * network_rows(plane, node, owners);
    }
  }
  return total;
}

Traffic::Demand& Traffic::demand(int plane, const Ranks& owners) {
  Demands& known = demands_[problem_.pattern_index(plane)];
  // Owners that want all keys are common, and make lists that are long to look up.
  if (!owners.empty()) {
    Demand& first = demand_of_owner(known, plane, owners.front());
    if (owners.size() == 1 || first.size == problem_.tokens()) {
      return first;
    }
  }
  const auto [entry, added] = known.of_lists.try_emplace(owners);
  Demand& wanted = entry->second;
  if (added) {
    wanted.keys = problem_.keys_wanted(plane, owners);
    wanted.size = wanted.keys.size();
  }
  return wanted;
}

Traffic::Demand& Traffic::demand_of_owner(Demands& known, int plane, int owner) const {
  known.of_owners.resize(problem_.ranks());
  std::optional<Demand>& wanted = known.of_owners[owner];
  if (!wanted) {
    const TokenSet keys = problem_.keys_wanted(plane, {&owner, 1});
    wanted = Demand{keys, keys.size()};
  }
  return *wanted;
}

std::int64_t Traffic::held(Demand& wanted, int rank) const {
  if (wanted.size == problem_.tokens()) {
    return problem_.shard(rank).rows;
  }
  const auto [entry, added] = wanted.held.try_emplace(rank);
  if (added) {
    entry->second = wanted.keys.intersected(problem_.shard(rank).tokens).size();
  }
  return entry->second;
}

}  // namespace seqweave::planner
