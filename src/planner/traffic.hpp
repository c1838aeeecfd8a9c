#pragma once

#include <map>
#include <vector>

#include "problem/problem.hpp"

namespace seqweave::planner {

/// Counts the rows that cross links when a worker fetches only the keys that it needs.
class Traffic {
 public:
  explicit Traffic(const Problem& problem) : problem_(problem) {}

  /// The queries that a worker receives to attend a plane for `owners`, which are sorted. As many
  /// outputs go back.
  std::int64_t query_rows(int worker, const std::vector<int>& owners) const;
  /// The keys and values that it receives.
  std::int64_t key_rows(int plane, int worker, const std::vector<int>& owners);

  std::int64_t rows(int plane, int worker, const std::vector<int>& owners) {
    return 2 * query_rows(worker, owners) + key_rows(plane, worker, owners);
  }

 private:
  struct Demand {
    TokenSet keys;
    std::int64_t size = 0;
    std::map<int, std::int64_t> held;  ///< How many of them each worker owns.
  };

  Demand& demand(int plane, const std::vector<int>& owners);

  const Problem& problem_;
  std::map<int, std::map<std::vector<int>, Demand>> demands_;  ///< By pattern and owners.
};

}  // namespace seqweave::planner
