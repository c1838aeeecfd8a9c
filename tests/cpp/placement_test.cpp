#include <gtest/gtest.h>

#include <numeric>

#include "placement/ledger.hpp"
#include "placement/random.hpp"
#include "placement/recut.hpp"
#include "placement/score.hpp"
#include "problem/islands.hpp"
#include "topology/data.hpp"

namespace seqweave::placement {
namespace {

constexpr std::int64_t kTokens = 90;

BlockMask random_mask(std::int64_t query_size, std::int64_t key_size,
                      std::span<const std::int32_t> order, Random& random) {
  const std::array<std::int64_t, 4> shape = {1, 2, (kTokens - 1) / query_size + 1,
                                             (kTokens - 1) / key_size + 1};
  std::vector<std::uint8_t> keep(shape[1] * shape[2] * shape[3]);
  std::ranges::generate(keep, [&] { return random.below(6) == 0; });
  return BlockMask::from_dense(keep, shape, query_size, key_size, order);
}

TEST(Ledger, AgreesWithTheTokenByTokenScoreAfterEveryMove) {
  Random random;
  std::vector<std::int32_t> strided(kTokens);
  for (std::int32_t position = 0; position < kTokens; ++position) {
    strided[position] = static_cast<std::int32_t>(position * 7 % kTokens);
  }
  const BlockMask islands = masks::sliding_tile({3, 5, 6}, {1, 2, 2}, {{1, 3, 3}, {3, 1, 1}});
  const std::vector<std::optional<BlockMask>> masks = {random_mask(8, 4, {}, random), std::nullopt,
                                                       islands, random_mask(5, 16, {}, random),
                                                       random_mask(4, 4, strided, random)};
  const MaskSet set(masks, std::nullopt);
  for (const Topology& topology : {Topology::preset("p4de", 3, 2), Topology::preset("pcie4", 6)}) {
    const Tariff tariff(6, topology);
    const Graph graph(set, 6, tariff.ranks());
    Ledger ledger(graph, tariff, Owners(graph.size()));
    for (int step = 0; step < 300; ++step) {
      const int unit = random.below(graph.size());
      ledger.move(unit, random.below(tariff.ranks()));
      const Score exact = score(set, tariff, graph.by_position(ledger.owners()));
      ASSERT_NEAR(ledger.objective(), exact.traffic.objective(exact.runs, 1.0 / graph.size()),
                  1e-9);
    }
  }
}

TEST(Score, OfADenseMaskIsThatOfRingAndOfUlysses) {
  const std::vector<std::optional<BlockMask>> masks = {
      masks::sliding_tile({1, 1, 8}, {1, 1, 1}, {{1, 1, 8}})};
  std::vector<std::int32_t> rank_at(8);
  std::iota(rank_at.begin(), rank_at.end(), 0);
  const Score dense = score(MaskSet(masks, std::nullopt), Tariff(8, std::nullopt), rank_at);
  EXPECT_DOUBLE_EQ(dense.traffic.demand, 2.0 * 7);
  EXPECT_DOUBLE_EQ(dense.traffic.hybrid, 4.0 * 7 / 8);
  EXPECT_DOUBLE_EQ(dense.imbalance, 1);
}

TEST(Score, CountsAKeyOnceForEachNodeThatItEnters) {
  const std::vector<std::optional<BlockMask>> masks = {
      masks::sliding_tile({1, 1, 8}, {1, 1, 1}, {{1, 1, 8}})};
  std::vector<std::int32_t> rank_at(8);
  std::iota(rank_at.begin(), rank_at.end(), 0);
  const Topology topology = Topology::preset("p4de", 4, 2);
  const Score dense = score(MaskSet(masks, std::nullopt), Tariff(8, topology), rank_at);
  // K and V each reach seven ranks, one of them over the network. Prices are rounded to 64ths.
  EXPECT_NEAR(dense.traffic.demand, 2 * (6 + topology.cost(0, 4)), 1.0 / 64);
}

TEST(Score, OfIslandsIsWhatLiesAwayFromTheirHomes) {
  // Each of two frames has three tokens on one rank and one on the other.
  const std::vector<std::optional<BlockMask>> masks = {
      masks::sliding_tile({2, 1, 4}, {1, 1, 1}, {{1, 1, 4}})};
  const std::vector<std::int32_t> rank_at = {0, 0, 0, 1, 0, 1, 1, 1};
  const Score cut = score(MaskSet(masks, std::nullopt), Tariff(2, std::nullopt), rank_at);
  EXPECT_DOUBLE_EQ(cut.traffic.demand, 2.0);
  EXPECT_DOUBLE_EQ(cut.traffic.hybrid, kIslandMarkup * 4 * 2 / 8);
}

TEST(Recut, TurnsABorderThatCutsEveryFrame) {
  const std::vector<std::optional<BlockMask>> masks = {
      masks::sliding_tile({4, 4, 4}, {1, 1, 1}, {{1, 4, 4}})};
  const MaskSet set(masks, std::nullopt);
  const Tariff tariff(4, std::nullopt);
  const Graph graph(set, 1, tariff.ranks());
  Owners columns(graph.size());
  std::ranges::generate(columns, [unit = 0]() mutable { return unit++ % 4; });
  Random random;
  const Score reached =
      score(set, tariff, graph.by_position(recut(graph, tariff, columns, 20, random).owners));
  EXPECT_EQ(reached.traffic.demand, 0);
  EXPECT_EQ(reached.imbalance, 1);
}

TEST(Topology, SocketsThatNvlinkJoinsCountAsOne) {
  EXPECT_EQ(number_sockets(Topology::preset("pcie4", 6).data()), (std::vector{0, 0, 0, 3, 3, 3}));
  EXPECT_EQ(number_sockets(Topology::preset("nvswitch", 6).data()), std::vector(6, 0));
}

TEST(Topology, CostsRiseAcrossSocketsAndNodes) {
  const Topology pcie = Topology::preset("pcie4");
  EXPECT_EQ(pcie.cost(2, 2), 0);
  EXPECT_EQ(pcie.cost(0, 3), 1);
  EXPECT_EQ(pcie.cost(3, 4), 1.5);
  EXPECT_EQ(Topology::preset("pcie4", 4).cost(0, 3), 1);
  const Topology cluster = Topology::preset("p4de", 8, 4);
  EXPECT_EQ(cluster.ranks(), 32);
  EXPECT_EQ(cluster.cost(8, 15), 1);
  EXPECT_GT(cluster.cost(7, 8), 50);
}

}  // namespace
}  // namespace seqweave::placement
