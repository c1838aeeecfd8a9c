#pragma once

#include <map>
#include <optional>
#include <vector>

#include "planner/assignment.hpp"

namespace seqweave::planner {

/// Counts the rows that cross links when a worker fetches only the keys that it needs. Lists of
/// owners are sorted.
class Traffic {
 public:
  Traffic(const Problem& problem, const Nodes& nodes) : problem_(problem), nodes_(nodes) {}

  /// The queries, keys and values that a worker receives to attend a plane for `owners`, and the
  /// outputs that it sends back.
  std::int64_t rows(int plane, int worker, const Ranks& owners);
  /// Those that cross the network when ranks of one node do so between them.
  std::int64_t network_rows(int plane, int node, const Ranks& owners);

  /// Of all workers, which are listed by owner.
  std::int64_t plane_rows(int plane, const std::vector<int>& workers);
  std::int64_t all_rows(const Assignment& assignment);

  /// The rows of a plane, weighted by their links. `workers` is by owner.
  std::int64_t price(int plane, const std::vector<int>& workers);

  /// What a row costs for crossing the network, beyond the 1 of any row.
  static constexpr std::int64_t kNetworkPrice = 10;

 private:
  struct Demand {
    TokenSet keys;
    std::int64_t size = 0;
    std::map<int, std::int64_t> held;  ///< How many of them each rank owns.
  };

  /// Those of one pattern that have been asked for.
  struct Demands {
    std::vector<std::optional<Demand>> of_owners;
    std::map<Ranks, Demand> of_lists;
  };

  Demand& demand(int plane, const Ranks& owners);
  Demand& demand_of_owner(Demands& known, int plane, int owner) const;
  std::int64_t held(Demand& wanted, int rank) const;

  const Problem& problem_;
  const Nodes& nodes_;
  std::map<int, Demands> demands_;  ///< By pattern.
};

}  // namespace seqweave::planner
