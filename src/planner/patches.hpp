#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "problem/problem.hpp"

namespace seqweave::planner {

/// Tokens that attend only to each other under some mask.
struct Island {
  TokenSet tokens;
  std::vector<TokenSet> shards;    ///< By owner: those that it holds.
  std::vector<std::int64_t> rows;  ///< By owner: how many those are.
  std::int64_t size = 0;           ///< Their sum.

  /// In rising order.
  std::vector<int> holders() const;
  /// The first of the ranks that hold most of it.
  int home() const { return static_cast<int>(std::ranges::max_element(rows) - rows.begin()); }
};

/// What is given to workers: a plane, or one of the islands into which a plane is cut.
struct Patch {
  int plane = 0;
  int kind = 0;                          ///< Equal for patches with the same mask and tokens.
  std::shared_ptr<const Island> island;  ///< Null for the whole plane.

  const TokenSet& tokens(const Problem& problem, int owner) const {
    return island ? island->shards[owner] : problem.shard(owner).tokens;
  }
  std::int64_t rows(const Problem& problem, int owner) const {
    return island ? island->rows[owner] : problem.shard(owner).rows;
  }

  /// As `Problem::keys_wanted`, for the queries that `owners` have here.
  TokenSet keys_wanted(const Problem& problem, std::span<const int> owners) const;

  bool operator==(const Patch&) const = default;
};

/// Each token of each plane is in one of them. They are ordered by plane.
using Patches = std::vector<Patch>;

Patches whole_planes(const Problem& problem);

/// A plane's islands, if it has any and they are few. Those with the same holders and home are
/// joined.
std::vector<std::shared_ptr<const Island>> islands_of(const Problem& problem, int plane);

}  // namespace seqweave::planner
