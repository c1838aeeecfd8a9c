#include <gtest/gtest.h>

#include <random>

#include "engine_support/cases.hpp"

namespace seqweave::testing {
namespace {

using ::testing::IsSubstring;

TEST(SlidingTile, OrdersTokensByTileWithShortBorderTiles) {
  const BlockMask mask = masks::sliding_tile({1, 3, 3}, {1, 2, 2}, {{1, 1, 1}});
  const std::vector<std::int32_t> order(mask.token_order().begin(), mask.token_order().end());
  EXPECT_EQ(order, (std::vector<std::int32_t>{0, 1, 3, 4, 2, 5, 6, 7, 8}));
  EXPECT_DOUBLE_EQ(mask.density(), (16.0 + 4 + 4 + 1) / 81);
}

TEST(SlidingTile, SlidesInwardSoThatEveryRowHasEqualWork) {
  const BlockMask mask = masks::sliding_tile({1, 1, 5}, {1, 1, 1}, {{1, 1, 3}});
  const Pattern& pattern = mask.data().patterns.at(0);
  EXPECT_EQ(pattern.keys_of(TokenSet(TokenRange{0, 2})), TokenSet(TokenRange{0, 3}));
  EXPECT_EQ(pattern.keys_of(TokenSet(TokenRange{2, 3})), TokenSet(TokenRange{1, 4}));
  EXPECT_EQ(pattern.keys_of(TokenSet(TokenRange{3, 5})), TokenSet(TokenRange{2, 5}));
}

TEST(SlidingTile, RefusesAnEvenWindowInsideItsAxis) {
  EXPECT_PRED_FORMAT2(IsSubstring, "windows[1] is (1, 2, 1)", message_of<ArgumentError>([] {
                        masks::sliding_tile({4, 4, 4}, {1, 1, 1}, {{1, 4, 1}, {1, 2, 1}});
                      }));
}

TEST(BlockMask, RefusesFlagsThatDoNotFillItsShape) {
  EXPECT_PRED_FORMAT2(IsSubstring, "keep has 3 values", message_of<ArgumentError>([] {
                        BlockMask::from_dense(std::vector<std::uint8_t>(3), {1, 1, 2, 2}, 8, 8);
                      }));
}

TEST(Problem, WorksInPlaceOnlyWhereRanksHoldTokensInTheMasksOrder) {
  Case raster = Case::even(2, 32, 1, 8);
  raster.mask = masks::sliding_tile({1, 8, 8}, {1, 4, 4}, {{1, 1, 1}});
  EXPECT_FALSE(raster.problem().shard(0).in_place);
  EXPECT_EQ(raster.problem().shard(0).caller_rows.at(4), 8);

  Case placed = raster;
  placed.placement = Placement::contiguous(64, 2, placed.mask);
  EXPECT_TRUE(placed.problem().shard(1).in_place);
  EXPECT_EQ(placed.problem().shard(1).tokens, TokenSet(TokenRange{32, 64}));
}

TEST(Problem, FindsTheKeysThatOwnersWantInAnyOrderOfAsking) {
  // Shards end inside blocks, and the last block reaches into the text's positions.
  constexpr std::int64_t kBlocks = 13;
  constexpr std::int64_t kShardTokens = 25;
  constexpr std::int64_t kTokens = 4 * kShardTokens;
  std::vector<std::uint8_t> keep(2 * kBlocks * kBlocks);
  std::ranges::generate(keep, [random = std::mt19937(1)]() mutable { return random() % 5 == 0; });
  Case scattered = Case::even(4, kShardTokens, 2, 8);
  scattered.shape.text_tokens = 3;
  scattered.mask = BlockMask::from_dense(keep, {1, 2, kBlocks, kBlocks}, 8, 8);
  const Problem problem = scattered.problem();

  for (const std::vector<int>& owners : {std::vector{2, 0}, {2}, {}, {0, 1, 2, 3}, {3}, {1, 2}}) {
    for (const int head : {0, 1}) {
      std::vector<TokenRange> kept;
      for (std::int64_t pair = 0; pair < kTokens * kTokens; ++pair) {
        const std::int64_t query = pair / kTokens;
        const std::int64_t key = pair % kTokens;
        if (std::ranges::count(owners, query / kShardTokens) > 0 &&
            keep[(head * kBlocks + query / 8) * kBlocks + key / 8] != 0) {
          kept.push_back({key, key + 1});
        }
      }
      EXPECT_EQ(problem.keys_wanted(head, owners), TokenSet(kept));
    }
  }
}

}  // namespace
}  // namespace seqweave::testing
