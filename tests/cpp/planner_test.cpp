#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "engine_support/cases.hpp"
#include "planner/pipeline.hpp"
#include "planner/schedule.hpp"
#include "report/data.hpp"
#include "verify/verify.hpp"

namespace seqweave::testing {
namespace {

using planner::Strategy;

/// The bytes of one whole tensor.
std::int64_t tensor_bytes(const Case& given) {
  return given.tokens() * given.shape.planes() * given.shape.head_dim * 2;
}

TEST(Planner, RandomProblemsVerifyAndAttendExactlyThePairsKept) {
  for (std::uint64_t seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    const Case drawn = Case::random(seed, seed % 2 == 0 ? 40 : 900);
    const std::int64_t kept = drawn.kept_pairs();
    const Fabric fabric = any_fabric(drawn.ranks(), seed);
    for (const Strategy strategy : kStrategies) {
      std::int64_t pairs = 0;
      for (const plan::Load& load : loads(proved_plan(drawn.problem(), fabric, strategy))) {
        pairs += load.pairs;
      }
      EXPECT_EQ(pairs, kept) << to_string(strategy);
    }
  }
}

TEST(Planner, DynamicMasksAndTheirPredictionsVerify) {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    const Case drawn = Case::random(seed, seed % 2 == 0 ? 40 : 600);
    if (drawn.mask) {
      const Problem problem = drawn.dynamic_problem();
      const Fabric fabric = any_fabric(drawn.ranks(), seed);
      for (const Strategy strategy : kStrategies) {
        const bool gated = strategy == Strategy::Demand && drawn.ranks() > 1;
        EXPECT_EQ(proved_plan(problem, fabric, strategy).needs_bytes > 0, gated);
      }
      verify::verify(problem,
                     planner::make_prediction_plan(problem, fabric, Predictor::top_p(0.5)));
    }
  }
}

TEST(Planner, ScatteredTokensVerify) {
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    Case drawn = Case::random(seed, 150);
    drawn.scatter(seed);
    const Fabric fabric = any_fabric(drawn.ranks(), seed);
    for (const Strategy strategy : kStrategies) {
      EXPECT_NO_THROW(proved_plan(drawn.problem(), fabric, strategy));
      if (drawn.mask) {
        EXPECT_NO_THROW(proved_plan(drawn.dynamic_problem(), fabric, strategy));
      }
    }
  }
}

TEST(Planner, ScatteredKeysOfADynamicMaskTravelByBlock) {
  Case given = Case::even(4, 256, 2, 16);
  given.query_block = given.key_block = 128;
  given.scatter(1);
  const plan::Plan plan =
      proved_plan(given.dynamic_problem(), Fabric::uniform(4, 1, Route::Direct), Strategy::Demand);
  std::int64_t gated_runs = 0;
  for (const plan::Operation& operation : plan.operations) {
    if (const auto* const copy = std::get_if<plan::Copy>(&operation.action)) {
      gated_runs += std::ranges::count_if(
          copy->runs, [](const plan::CopyRun& run) { return static_cast<bool>(run.gate); });
    }
  }
  // Keys and values, of 2 heads and 8 blocks, from 4 ranks to 3 others.
  EXPECT_EQ(gated_runs, 2 * 2 * 8 * 4 * 3);
}

TEST(Planner, WithoutOverlapAttentionWaitsForAllTransfersBeforeIt) {
  const Problem problem = Case::even(2, 4096, 8, 64).problem();
  const plan::Plan plan =
      planner::make_plan(problem, Fabric::uniform(2, 1, Route::Staged), {Strategy::Ulysses, false})
          .plan;
  verify::verify(problem, plan);
  int attends = 0;
  std::array<std::int32_t, plan::kLanes> last{};
  for (std::int32_t index = 0; index < std::ssize(plan.operations); ++index) {
    const plan::Operation& operation = plan.operations[index];
    if (operation.rank == 0 && std::holds_alternative<plan::Attend>(operation.action)) {
      ++attends;
      EXPECT_EQ(std::set(operation.after.begin(), operation.after.end()),
                std::set(last.begin() + 1, last.begin() + 3));
    } else if (operation.rank == 0) {
      last[static_cast<int>(operation.lane)] = index;
    }
  }
  EXPECT_EQ(attends, 1);
}

TEST(Planner, HybridBalancesHeadsOfAnyDensity) {
  for (const int ranks : {2, 3, 4, 8}) {
    for (const std::int64_t heads : {3, 14, 24}) {
      constexpr std::int64_t kBlocks = 240;
      Case given = Case::even(ranks, kBlocks * 16 / ranks, heads, 64);
      std::vector<std::uint8_t> keep;
      for (std::int64_t head = 0; head < heads; ++head) {
        const double density =
            std::pow(0.01, static_cast<double>(head) / static_cast<double>(heads - 1));
        for (std::int64_t pair = 0; pair < kBlocks * kBlocks; ++pair) {
          const auto distance =
              static_cast<double>((pair % kBlocks - pair / kBlocks + kBlocks) % kBlocks);
          keep.push_back(distance < density * kBlocks ? 1 : 0);
        }
      }
      given.mask = BlockMask::from_dense(keep, {1, heads, kBlocks, kBlocks}, 16, 16);
      const plan::Plan plan =
          proved_plan(given.problem(), Fabric::uniform(ranks, 4, Route::Staged), Strategy::Hybrid);
      EXPECT_LE(imbalance(plan), 1.05) << ranks << " ranks, " << heads << " heads";
    }
  }
}

TEST(Planner, HybridMovesNoMoreThanUlyssesOnDenseHeadsThatDivide) {
  const Case dense = Case::even(8, 512, 24, 64);
  const Fabric fabric = Fabric::uniform(8, 4, Route::Staged);
  EXPECT_EQ(bytes_moved(proved_plan(dense.problem(), fabric, Strategy::Hybrid)),
            tensor_bytes(dense) * 4 * 7 / 8);
}

TEST(Planner, HybridOfWholeHeadsIsUlyssesUnlessSomeKeysAreNeverKept) {
  Case given = Case::even(4, 512, 8, 64);
  const Fabric fabric = Fabric::uniform(4, 4, Route::Direct);
  const auto schedule = [&](Strategy strategy) {
    return planner::Planner(given.problem(), fabric, {strategy}).schedule();
  };
  EXPECT_TRUE(schedule(Strategy::Hybrid) == schedule(Strategy::Ulysses));

  std::vector<std::uint8_t> keep(16, 1);
  for (int query = 0; query < 4; ++query) {
    keep[4 * query + 3] = 0;
  }
  given.mask = BlockMask::from_dense(keep, {1, 1, 4, 4}, 512, 512);
  // The last rank's keys and values stay at home in the six heads that others attend.
  const std::int64_t head_shard_bytes = tensor_bytes(given) / 8 / 4;
  EXPECT_EQ(bytes_moved(proved_plan(given.problem(), fabric, Strategy::Hybrid)),
            tensor_bytes(given) * 3 - 6 * 2 * head_shard_bytes);
}

TEST(Planner, HybridSendsLessBetweenSocketsThatItKnows) {
  const Problem problem = hunyuan_layer(8).problem();
  Fabric fabric = Fabric::uniform(8, 16, Route::Direct);
  const auto crossing_bytes = [&] {
    const plan::Plan plan = proved_plan(problem, fabric, Strategy::Hybrid);
    EXPECT_LE(imbalance(plan), 1.05);
    const std::vector<std::int64_t> bytes = report::traffic_matrix(plan);
    std::int64_t total = 0;
    for (int pair = 0; pair < 8 * 8; ++pair) {
      total += pair / 8 / 4 == pair % 8 / 4 ? 0 : bytes[pair];
    }
    return total;
  };
  const std::int64_t unaware = crossing_bytes();
  fabric.sockets = {0, 0, 0, 0, 4, 4, 4, 4};
  EXPECT_LT(crossing_bytes(), unaware);
}

TEST(Planner, RingAndUlyssesMoveTheBytesOfTheirFormulas) {
  for (const Route route : {Route::Direct, Route::Staged}) {
    for (const int ranks : {2, 3, 4, 8}) {
      const Case dense = Case::even(ranks, 1000, 30, 64);
      const Fabric fabric = Fabric::uniform(ranks, 4, route);
      EXPECT_EQ(bytes_moved(proved_plan(dense.problem(), fabric, Strategy::Ring)),
                tensor_bytes(dense) * 2 * (ranks - 1));
      EXPECT_EQ(bytes_moved(proved_plan(dense.problem(), fabric, Strategy::Ulysses)),
                tensor_bytes(dense) * 4 * (ranks - 1) / ranks);
    }
  }
}

TEST(Planner, DemandFetchesNoKeysForTextQueries) {
  Case local = Case::even(2, 512, 2, 64);
  local.mask = BlockMask::from_dense(std::vector<std::uint8_t>{1, 0, 0, 1}, {1, 1, 2, 2}, 512, 512);
  local.shape.text_tokens = 8;
  const plan::Plan plan =
      proved_plan(local.problem(), Fabric::uniform(2, 1, Route::Direct), Strategy::Demand);
  // For each head, one partial state goes to the merging rank and one output comes back.
  EXPECT_EQ(bytes_moved(plan), 2 * 8 * ((64 + 4) * 4 + 64 * 2));
}

TEST(Planner, UlyssesDealsUnevenHeadsWithoutDummies) {
  const Case dense = Case::even(8, 32, 30, 64);
  std::multiset<std::int64_t> heads;
  for (const plan::Load& load : loads(
           proved_plan(dense.problem(), Fabric::uniform(8, 1, Route::Direct), Strategy::Ulysses))) {
    heads.insert(load.pairs / (dense.tokens() * dense.tokens()));
  }
  EXPECT_EQ(heads, (std::multiset<std::int64_t>{3, 3, 4, 4, 4, 4, 4, 4}));
}

TEST(Planner, HunyuanLayersVerifyAndBalance) {
  for (const int ranks : {2, 4, 8}) {
    const Problem problem = hunyuan_layer(ranks).problem();
    for (const Strategy strategy : kStrategies) {
      const auto work =
          loads(proved_plan(problem, Fabric::uniform(ranks, 128 / ranks, Route::Staged), strategy));
      const auto [least, most] = std::ranges::minmax(work, {}, &plan::Load::pairs);
      EXPECT_LT(most.pairs, least.pairs * 5 / 4) << ranks << " ranks, " << to_string(strategy);
    }
  }
}

TEST(Planner, APlacedAndStagedHunyuanLayerNeedsUnderFourShards) {
  constexpr int kRanks = 8;
  Case layer = hunyuan_layer(kRanks);
  layer.placement = place(std::vector{layer.mask}, kRanks);
  for (int rank = 0; rank < kRanks; ++rank) {
    layer.holdings[rank].tokens = std::ssize(layer.placement->indices(rank));
  }
  const Fabric fabric = Fabric::uniform(kRanks, 16, Route::Staged);
  for (const Strategy strategy : {Strategy::Ulysses, Strategy::Hybrid}) {
    const plan::Plan plan = planner::make_plan(layer.problem(), fabric, {strategy}).plan;
    EXPECT_LT(workspace_bytes(plan), 4 * tensor_bytes(layer) / kRanks) << to_string(strategy);
  }
}

TEST(Planner, CodedPlansVerifyOnAnyRoutes) {
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    Case drawn = Case::random(seed, seed % 2 == 0 ? 40 : 900);
    drawn.shape.coded_wire = true;
    for (const Strategy strategy : kStrategies) {
      EXPECT_NO_THROW(proved_plan(drawn.problem(), any_fabric(drawn.ranks(), seed), strategy));
    }
  }
}

TEST(Planner, SmoothingStartsOnPlanesThatNeedNoTransfer) {
  Case local = Case::even(2, 64, 4, 8);
  local.mask = BlockMask::from_dense(std::vector<std::uint8_t>{1, 0, 0, 1}, {1, 1, 2, 2}, 64, 64);
  const planner::Deal deal = {planner::whole_planes(local.problem()),
                              {{0, 0}, {1, 1}, {0, 1}, {0, 1}}};
  std::vector<planner::Round> rounds = {{0, 1}, {2, 3}};
  smooth_pipeline(local.problem(), planner::Nodes(Fabric::uniform(2, 1, Route::Direct)), deal,
                  rounds);
  EXPECT_EQ(rounds[0].size() + rounds[1].size(), 4);
  EXPECT_GE(rounds[0].back(), 2);
}

TEST(Planner, ReusesMemoryAcrossRounds) {
  const Case dense = Case::even(4, 8192, 48, 64);
  const plan::Plan plan =
      proved_plan(dense.problem(), Fabric::uniform(4, 16, Route::Staged), Strategy::Ulysses);
  // Without reuse, a rank would need a buffer for all that it sends and all that it receives.
  EXPECT_LT(plan.footprints[0].arena_bytes, loads(plan)[0].bytes_received);
}

TEST(Planner, OneRankWithOrdinaryTensorsIsOneLaunchWithNoWorkspace) {
  const plan::Plan plan = proved_plan(Case::even(1, 50000, 12, 128).problem(),
                                      Fabric::uniform(1, 132, Route::Direct), Strategy::Ulysses);
  EXPECT_EQ(plan.operations.size(), 1);
  EXPECT_EQ(plan.footprints[0].arena_bytes, 0);
}

TEST(Planner, QueriesThatKeepTheSameKeysShareOneList) {
  // Each of the four frames of tiles attends to all frames of its own column, of which there are 3.
  Case given = Case::even(1, 12 * 128, 1, 64);
  given.mask = masks::sliding_tile({4, 1, 3 * 128}, {1, 1, 128}, {{4, 1, 1}});
  given.placement = Placement::contiguous(given.tokens(), 1, given.mask);
  const plan::Plan plan =
      proved_plan(given.problem(), Fabric::uniform(1, 132, Route::Direct), Strategy::Ulysses);
  EXPECT_EQ(count_key_runs(plan), 3 * 4);
}

TEST(Planner, EqualProblemsGetEqualPlans) {
  const auto fingerprint = [](std::uint64_t seed) {
    const Case drawn = Case::random(seed, 300);
    return hash(proved_plan(drawn.problem(), mixed_fabric(drawn.ranks(), 0), Strategy::Demand));
  };
  EXPECT_EQ(fingerprint(5), fingerprint(5));
  EXPECT_NE(fingerprint(5), fingerprint(6));
}

}  // namespace
}  // namespace seqweave::testing
