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

std::map<int, Ranks> owners_by_worker(const std::vector<int>& workers) {
  return group_owners(workers, std::identity());
}

std::int64_t Traffic::rows(int patch, int worker, const Ranks& owners) {
  return weigh(patch, worker, owners, {});
}

std::int64_t Traffic::worker_price(int patch, int worker, const Ranks& owners) {
  return weigh(patch, worker, owners, nodes_.across(worker));
}

std::int64_t Traffic::weigh(int patch, int worker, const Ranks& owners, const Ranks& across) {
  if (owners.empty()) {
    return 0;
  }
  Demand& wanted = demand(patch, owners);
  std::int64_t tokens = wanted.size - held(wanted, worker);
  for (const int owner : owners) {
    tokens += owner == worker ? 0 : queries(patch, owner);
  }
  for (const int rank : across) {
    const bool is_owner = std::ranges::binary_search(owners, rank);
    tokens += kSocketPrice * (held(wanted, rank) + (is_owner ? queries(patch, rank) : 0));
  }
  return 2 * tokens;
}

std::int64_t Traffic::network_rows(int patch, int node, const Ranks& owners) {
  Demand& wanted = demand(patch, owners);
  std::int64_t tokens = wanted.size;
  for (const int member : nodes_.members(node)) {
    tokens -= held(wanted, member);
  }
  for (const int owner : owners) {
    tokens += nodes_.of(owner) == node ? 0 : queries(patch, owner);
  }
  return 2 * tokens;
}

std::int64_t Traffic::all_rows(const Assignment& assignment) {
  std::int64_t total = 0;
  for (int patch = 0; patch < std::ssize(assignment); ++patch) {
    for (const auto& [worker, owners] : owners_by_worker(assignment[patch])) {
      total += rows(patch, worker, owners);
    }
  }
  return total;
}

std::int64_t Traffic::price(int patch, const std::vector<int>& workers) {
  std::int64_t total = 0;
  for (const auto& [worker, owners] : owners_by_worker(workers)) {
    total += worker_price(patch, worker, owners);
  }
  if (nodes_.count() > 1) {
    for (const auto& [node, owners] :
         group_owners(workers, [&](int worker) { return nodes_.of(worker); })) {
      total += kNetworkPrice * network_rows(patch, node, owners);
    }
  }
  return total;
}

Traffic::Demand& Traffic::demand(int patch, const Ranks& owners) {
  Demands& known = demands_[patches_[patch].kind];
  // Owners that want all keys are common, and make lists that are long to look up.
  if (!owners.empty()) {
    const Island* const island = patches_[patch].island.get();
    Demand& first = demand_of_owner(known, patch, owners.front());
    if (owners.size() == 1 || first.size == (island ? island->size : problem_.tokens())) {
      return first;
    }
  }
  const auto [entry, added] = known.of_lists.try_emplace(owners);
  Demand& wanted = entry->second;
  if (added) {
    wanted.keys = patches_[patch].keys_wanted(problem_, owners);
    wanted.size = wanted.keys.size();
  }
  return wanted;
}

Traffic::Demand& Traffic::demand_of_owner(Demands& known, int patch, int owner) const {
  known.of_owners.resize(problem_.ranks());
  std::optional<Demand>& wanted = known.of_owners[owner];
  if (!wanted) {
    const TokenSet keys = patches_[patch].keys_wanted(problem_, {&owner, 1});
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
