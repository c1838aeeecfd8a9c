#include "problem/islands.hpp"

#include <gtest/gtest.h>

#include "engine_support/cases.hpp"

namespace seqweave::testing {
namespace {

using planner::Strategy;

/// One head, in blocks of 10 tokens. A row has a '1' for each block that it keeps.
std::vector<TokenSet> islands_in(const std::vector<std::string>& rows, std::int64_t tokens) {
  Case given = Case::even(1, tokens, 1, 8);
  for (const std::string& row : rows) {
    std::ranges::transform(row, std::back_inserter(given.keep),
                           [](char kept) { return kept == '1'; });
  }
  given.mask =
      BlockMask::from_dense(given.keep, {1, 1, std::ssize(rows), std::ssize(rows)}, 10, 10);
  return find_islands(given.problem().pattern(0), tokens);
}

/// Four ranks of 256 tokens. Each block of 64 has a letter, and attends to those with the same.
Case with_islands(std::string_view letters, std::int64_t heads) {
  Case given = Case::even(4, 256, heads, 64);
  for (const char of_query : letters) {
    std::ranges::transform(letters, std::back_inserter(given.keep),
                           [&](char of_key) { return of_key == of_query; });
  }
  given.mask = BlockMask::from_dense(given.keep, {1, 1, 16, 16}, 64, 64);
  return given;
}

TEST(Islands, AreTheSmallestSetsThatNoQueryLeaves) {
  const std::vector<TokenSet> expected = {TokenSet(std::vector<TokenRange>{{0, 10}, {30, 40}}),
                                          TokenSet(TokenRange{10, 30}),
                                          TokenSet(TokenRange{40, 47})};
  EXPECT_EQ(islands_in({"00010", "01100", "00100", "00000", "00001"}, 47), expected);
}

TEST(Islands, AreNoneWhereOverlappingWindowsChainMostTokens) {
  EXPECT_TRUE(islands_in({"11000", "01100", "00110", "00010", "00001"}, 50).empty());
}

TEST(Islands, ThatJustCrossABorderCostOnlyTheirOverhang) {
  // Each has three blocks on one rank and one on the next.
  const Case given = with_islands("daaaabbbbccccddd", 3);
  const plan::Plan plan =
      proved_plan(given.problem(), Fabric::uniform(4, 4, Route::Staged), Strategy::Hybrid);
  // Q, K, V and O of a block, for four islands in three heads. Demand routing would move twice
  // that.
  EXPECT_EQ(bytes_moved(plan), 4 * (64 * 64 * 2) * 4 * 3);
  EXPECT_EQ(imbalance(plan), 1);
}

TEST(Islands, RandomProblemsVerifyAndAttendExactlyThePairsKept) {
  constexpr std::uint64_t kCases = 300;
  std::uint64_t cut = 0;
  for (std::uint64_t seed = 0; seed < kCases; ++seed) {
    SCOPED_TRACE(seed);
    Case drawn = Case::random(seed, seed % 2 == 0 ? 40 : 900);
    if (drawn.tokens() == 0) {
      continue;
    }
    drawn.draw_islands(seed, seed % 2 == 0 ? 4 : 64);
    drawn.shape.coded_wire = seed % 7 == 0;
    if (seed % 11 == 0) {
      drawn.scatter(seed);
    }
    const Fabric fabric = seed % 4 == 1
                              ? with_routers(Fabric::uniform(drawn.ranks(), 1, Route::Staged))
                              : any_fabric(drawn.ranks(), seed);
    cut += is_cut_into_islands(drawn, fabric) ? 1 : 0;
    std::int64_t pairs = 0;
    for (const plan::Load& load : loads(proved_plan(drawn.problem(), fabric, Strategy::Hybrid))) {
      pairs += load.pairs;
    }
    EXPECT_EQ(pairs, drawn.kept_pairs());
  }
  EXPECT_GT(cut, kCases / 4);
}

}  // namespace
}  // namespace seqweave::testing
