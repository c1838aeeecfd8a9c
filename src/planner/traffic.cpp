#include "planner/traffic.hpp"

namespace seqweave::planner {

std::int64_t Traffic::query_rows(int worker, const std::vector<int>& owners) const {
  std::int64_t rows = 0;
  for (const int owner : owners) {
    rows += owner == worker ? 0 : problem_.shard(owner).rows;
  }
  return rows;
}

std::int64_t Traffic::key_rows(int plane, int worker, const std::vector<int>& owners) {
  Demand& wanted = demand(plane, owners);
  const auto [held, added] = wanted.held.try_emplace(worker);
  if (added) {
    held->second = wanted.keys.intersected(problem_.shard(worker).tokens).size();
  }
  return 2 * (wanted.size - held->second);
}

Traffic::Demand& Traffic::demand(int plane, const std::vector<int>& owners) {
  const auto [entry, added] = demands_[problem_.pattern_index(plane)].try_emplace(owners);
  Demand& wanted = entry->second;
  if (added && owners.size() == 1) {
    wanted.keys = problem_.pattern(plane)
                      .keys_of(problem_.shard(owners[0]).tokens)
                      .intersected(TokenSet(TokenRange{0, problem_.tokens()}));
  } else if (added) {
    for (const int owner : owners) {
      wanted.keys = wanted.keys.united(demand(plane, {owner}).keys);
    }
  }
  if (added) {
    wanted.size = wanted.keys.size();
  }
  return wanted;
}

}  // namespace seqweave::planner
