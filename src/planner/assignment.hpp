#pragma once

#include <cstdint>
#include <vector>

#include "problem/problem.hpp"

namespace seqweave::planner {

/// A table with an entry for each plane and rank.
template <class Value>
using PlaneTable = std::vector<std::vector<Value>>;

/// `assignment[plane][owner]` is the worker: the rank that attends that owner's queries.
using Assignment = PlaneTable<int>;

/// `[plane][owner]`: the query-key pairs that come with that owner's queries.
PlaneTable<std::int64_t> work_by_owner(const Problem& problem);

/// Each plane goes whole to one rank, heaviest first to the rank with least work.
Assignment assign_whole_heads(const Problem& problem);

/// Queries stay where they are.
Assignment assign_own_tokens(const Problem& problem);

/// The slowest rank's time in arbitrary units, if it fetches only the keys that it needs over a
/// PCIe link while it computes. It ranks assignments; it predicts no duration.
double estimate_cost(const Problem& problem, const Assignment& assignment);

}  // namespace seqweave::planner
