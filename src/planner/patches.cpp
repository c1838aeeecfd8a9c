#include "planner/patches.hpp"

#include <map>

#include "problem/islands.hpp"

namespace seqweave::planner {
namespace {

Island share_out(const Problem& problem, TokenSet tokens) {
  Island island{std::move(tokens)};
  for (int owner = 0; owner < problem.ranks(); ++owner) {
    island.shards.push_back(island.tokens.intersected(problem.shard(owner).tokens));
    island.rows.push_back(island.shards.back().size());
    island.size += island.rows.back();
  }
  return island;
}

}  // namespace

std::vector<int> Island::holders() const {
  std::vector<int> ranks;
  for (int owner = 0; owner < std::ssize(rows); ++owner) {
    if (rows[owner] > 0) {
      ranks.push_back(owner);
    }
  }
  return ranks;
}

TokenSet Patch::keys_wanted(const Problem& problem, std::span<const int> owners) const {
  TokenSet keys = problem.keys_wanted(plane, owners);
  return island ? keys.intersected(island->tokens) : std::move(keys);
}

Patches whole_planes(const Problem& problem) {
  Patches patches;
  for (int plane = 0; plane < problem.shape().planes(); ++plane) {
    patches.push_back({plane, problem.pattern_index(plane)});
  }
  return patches;
}

std::vector<std::shared_ptr<const Island>> islands_of(const Problem& problem, int plane) {
  // By home and holders.
  std::map<std::pair<int, std::vector<int>>, std::vector<TokenRange>> joined;
  for (TokenSet& tokens : find_islands(problem.pattern(plane), problem.tokens())) {
    const Island island = share_out(problem, std::move(tokens));
    auto& ranges = joined[{island.home(), island.holders()}];
    ranges.insert(ranges.end(), island.tokens.ranges().begin(), island.tokens.ranges().end());
    if (std::ssize(joined) > kMostIslands) {
      return {};
    }
  }
  std::vector<std::shared_ptr<const Island>> islands;
  islands.reserve(joined.size());
  for (auto& [holders, ranges] : joined) {
    islands.push_back(std::make_shared<Island>(share_out(problem, TokenSet(std::move(ranges)))));
  }
  return islands;
}

}  // namespace seqweave::planner
