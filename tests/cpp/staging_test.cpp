// A row that travels through the host goes up once, whichever waves take it down.

#include <gtest/gtest.h>

#include <set>

#include "engine_support/cases.hpp"

namespace seqweave::testing {
namespace {

constexpr int kStagingRanks = 4;
/// With these tokens each, all workers fetch a head's keys in one wave, or in up to three.
constexpr std::array<std::int64_t, 2> kShardSizes = {128, 1024};

std::int64_t rows_going_up(const plan::Plan& plan) {
  std::int64_t rows = 0;
  for (const plan::Operation& operation : plan.operations) {
    if (operation.lane == plan::Lane::Send) {
      for (const plan::CopyRun& run : std::get<plan::Copy>(operation.action).runs) {
        rows += run.kind == plan::wire_kind(plan.shape) ? run.rows : 0;
      }
    }
  }
  return rows;
}

plan::Plan staged_demand(const Problem& problem) {
  return proved_plan(problem, Fabric::uniform(kStagingRanks, 1, Route::Staged),
                     planner::Strategy::Demand);
}

TEST(Staging, DemandMovesOnlyTheNamedBlocksAndStagesEachOnce) {
  constexpr std::int64_t kBlock = 32;
  for (const std::int64_t tokens_each : kShardSizes) {
    Case sparse = Case::even(kStagingRanks, tokens_each, 6, 64);
    sparse.draw_mask(1, 0.5 * kBlock / static_cast<double>(tokens_each), kBlock, kBlock);
    std::set<std::array<std::int64_t, 3>> received;
    std::set<std::array<std::int64_t, 2>> sent;
    for (int plane = 0; plane < sparse.shape.planes(); ++plane) {
      for (std::int64_t query = 0; query < sparse.tokens(); query += kBlock) {
        for (std::int64_t key = 0; key < sparse.tokens(); key += kBlock) {
          if (sparse.keeps(plane, query, key) && query / tokens_each != key / tokens_each) {
            received.insert({plane, key, query / tokens_each});
            sent.insert({plane, key});
          }
        }
      }
    }
    const plan::Plan plan = staged_demand(sparse.problem());
    EXPECT_LT(sent.size(), received.size());
    EXPECT_EQ(bytes_moved(plan), std::ssize(received) * kBlock * 2 * 64 * 2);
    EXPECT_EQ(rows_going_up(plan), std::ssize(sent) * kBlock * 2) << tokens_each << " tokens each";
  }
}

TEST(Staging, GatedAndCodedRowsGoUpOnce) {
  for (const std::int64_t tokens_each : kShardSizes) {
    Case dense = Case::even(kStagingRanks, tokens_each, 6, 64);
    dense.query_block = dense.key_block = 32;
    const std::int64_t rows = 2 * dense.tokens() * dense.shape.planes();
    EXPECT_EQ(rows_going_up(staged_demand(dense.dynamic_problem())), rows);
    dense.shape.coded_wire = true;
    EXPECT_EQ(rows_going_up(staged_demand(dense.problem())), rows);
    EXPECT_EQ(rows_going_up(staged_demand(dense.dynamic_problem())), rows);
  }
}

TEST(Staging, ScatteredGatedRowsGoUpOnce) {
  for (const std::int64_t tokens_each : kShardSizes) {
    Case dense = Case::even(kStagingRanks, tokens_each, 6, 64);
    dense.query_block = dense.key_block = 96;
    dense.scatter(1);
    EXPECT_EQ(rows_going_up(staged_demand(dense.dynamic_problem())),
              2 * dense.tokens() * dense.shape.planes());
  }
}

TEST(Staging, RowsFromTheCallersTensorsGoUpOnce) {
  const Case dense = Case::even(kStagingRanks, 8192, 6, 128);
  const plan::Plan plan = staged_demand(dense.problem());
  EXPECT_EQ(rows_going_up(plan), 2 * dense.tokens() * dense.shape.planes());
  EXPECT_TRUE(std::ranges::all_of(plan.operations, [](const plan::Operation& operation) {
    return operation.lane != plan::Lane::Send ||
           reads_tensors(std::get<plan::Copy>(operation.action));
  }));
}

TEST(Staging, PlansOfManyWavesVerifyOnAnyRoutes) {
  for (std::uint64_t seed = 0; seed < 16; ++seed) {
    SCOPED_TRACE(seed);
    Case drawn = Case::even(3 + static_cast<int>(seed % 3), 1100, 7, 16);
    drawn.holdings[0] = {.tokens = 700, .addressable = seed % 2 == 0, .padded = seed % 5 == 0};
    drawn.shape.text_tokens = static_cast<std::int64_t>(seed % 4);
    drawn.shape.coded_wire = seed % 12 >= 8;
    drawn.draw_mask(seed, 0.04, 64, 48);
    const Fabric real = seed % 2 == 0 ? mixed_fabric(drawn.ranks(), seed)
                                      : scattered_nodes(drawn.ranks(), seed, Route::Message);
    const Fabric fabric = seed < 12 ? real : posing_nodes(drawn.ranks(), seed);
    for (const planner::Strategy strategy : kStrategies) {
      EXPECT_NO_THROW(proved_plan(drawn.problem(), fabric, strategy));
      EXPECT_NO_THROW(proved_plan(drawn.dynamic_problem(), fabric, strategy));
    }
  }
}

}  // namespace
}  // namespace seqweave::testing
