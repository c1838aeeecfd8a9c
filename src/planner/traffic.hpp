#pragma once

#include <map>
#include <optional>
#include <vector>

#include "planner/assignment.hpp"

namespace seqweave::planner {

/// `workers` is by owner.
std::map<int, Ranks> owners_by_worker(const std::vector<int>& workers);

/// Counts the rows that cross links when a worker fetches only the keys that it needs. Lists of
/// owners are sorted.
class Traffic {
 public:
  Traffic(const Problem& problem, const Nodes& nodes, Patches patches)
      : problem_(problem), nodes_(nodes), patches_(std::move(patches)) {}

  const Patches& patches() const { return patches_; }

  /// The queries, keys and values that a worker receives to attend a patch for `owners`, and the
  /// outputs that it sends back.
  std::int64_t rows(int patch, int worker, const Ranks& owners);
  /// The same, with those that cross between sockets counting for more.
  std::int64_t worker_price(int patch, int worker, const Ranks& owners);
  /// Those that cross the network when ranks of one node do so between them.
  std::int64_t network_rows(int patch, int node, const Ranks& owners);

  /// Of all workers and patches.
  std::int64_t all_rows(const Assignment& assignment);

  /// The rows of a patch, weighted by their links. `workers` is by owner.
  std::int64_t price(int patch, const std::vector<int>& workers);

  /// What a row costs for crossing between sockets or the network, beyond the 1 of any row.
  static constexpr std::int64_t kSocketPrice = 1;
  static constexpr std::int64_t kNetworkPrice = 10;

 private:
  struct Demand {
    TokenSet keys;
    std::int64_t size = 0;
    std::map<int, std::int64_t> held;  ///< How many of them each rank owns.
  };

  /// Those of one kind of patch that have been asked for.
  struct Demands {
    std::vector<std::optional<Demand>> of_owners;
    std::map<Ranks, Demand> of_lists;
  };

  std::int64_t weigh(int patch, int worker, const Ranks& owners, const Ranks& across);
  Demand& demand(int patch, const Ranks& owners);
  Demand& demand_of_owner(Demands& known, int patch, int owner) const;
  std::int64_t held(Demand& wanted, int rank) const;
  std::int64_t queries(int patch, int owner) const { return patches_[patch].rows(problem_, owner); }

  const Problem& problem_;
  const Nodes& nodes_;
  Patches patches_;
  std::map<int, Demands> demands_;  ///< By kind.
};

}  // namespace seqweave::planner
