#include <gtest/gtest.h>

#include <map>

#include "engine_support/cases.hpp"
#include "planner/residency.hpp"
#include "planner/writer.hpp"
#include "verify/verify.hpp"

namespace seqweave::testing {
namespace {

using planner::Strategy;

constexpr std::array kMeshes = {Strategy::Usp, Strategy::Topology, Strategy::Torus};

/// Calls `visit(operation's index, copy, run)` for each run that brings rows into another node.
template <class Visit>
void for_each_crossing(const plan::Plan& plan, const Visit& visit) {
  for (std::size_t index = 0; index < plan.operations.size(); ++index) {
    if (const auto* copy = std::get_if<plan::Copy>(&plan.operations[index].action)) {
      for (const plan::CopyRun& run : copy->runs) {
        if (plan.fabric.nodes[run.from.rank()] != plan.fabric.nodes[run.to.rank()]) {
          visit(index, *copy, run);
        }
      }
    }
  }
}

/// In whole tensors.
double traffic_between_nodes(const Case& given, const Fabric& fabric, Strategy strategy) {
  std::int64_t rows = 0;
  for_each_crossing(proved_plan(given.problem(), fabric, strategy),
                    [&](auto, const auto&, const plan::CopyRun& run) { rows += run.rows; });
  return static_cast<double>(rows) / static_cast<double>(given.tokens() * given.shape.planes());
}

void expect_the_formulas(const Case& dense, const Fabric& fabric, double nodes) {
  const double all_to_all = 4 * (nodes - 1) / nodes;
  EXPECT_DOUBLE_EQ(traffic_between_nodes(dense, fabric, Strategy::Usp), 2 * (nodes - 1));
  EXPECT_DOUBLE_EQ(traffic_between_nodes(dense, fabric, Strategy::Demand), 2 * (nodes - 1));
  EXPECT_DOUBLE_EQ(traffic_between_nodes(dense, fabric, Strategy::Topology), all_to_all);
  EXPECT_DOUBLE_EQ(traffic_between_nodes(dense, fabric, Strategy::Torus), all_to_all);
}

TEST(Mesh, BytesBetweenNodesFollowTheFormulas) {
  for (const int nodes : {2, 3, 4}) {
    for (const std::int64_t heads : {7, 12, 24}) {
      SCOPED_TRACE(std::to_string(nodes) + " nodes, " + std::to_string(heads) + " heads");
      const int each = heads == 24 ? 8 : 4;
      expect_the_formulas(Case::even(nodes * each, 8, heads, 8),
                          cluster(nodes, each, heads == 12 ? Route::Put : Route::Message), nodes);
    }
  }
}

TEST(Mesh, TheRanksOfANodeNeedNotBeConsecutive) {
  expect_the_formulas(Case::even(9, 8, 6, 8),
                      Fabric::of_nodes({0, 1, 2, 2, 0, 1, 1, 2, 0}, 1, Route::Staged, Route::Put),
                      3);
}

TEST(Mesh, UnevenNodesAndHeadsShareTheWork) {
  const Fabric fabric = Fabric::of_nodes({0, 0, 0, 0, 1, 1, 2}, 1, Route::Direct, Route::Message);
  for (const Strategy strategy : kMeshes) {
    EXPECT_LT(imbalance(proved_plan(Case::even(7, 8, 27, 8).problem(), fabric, strategy)), 1.1);
    EXPECT_LT(imbalance(proved_plan(Case::even(16, 8, 2, 8).problem(), cluster(4, 4, Route::Put),
                                    strategy)),
              1.01);
  }
}

TEST(Mesh, EveryDegreeVerifiesAndMovesItsBytes) {
  const Case dense = Case::even(12, 4, 12, 8);
  for (const Strategy strategy : kMeshes) {
    for (const int ring : {1, 2, 3, 4, 6, 12}) {
      const plan::Plan plan = planner::make_plan(dense.problem(), cluster(3, 4, Route::Message),
                                                 {.strategy = strategy, .ring_degree = ring})
                                  .plan;
      verify::verify(dense.problem(), plan);
      const std::int64_t shard_bytes = 4 * 12 * 8 * 2;
      EXPECT_EQ(bytes_moved(plan), shard_bytes * (4 * (12 - ring) + 2 * 12 * (ring - 1)));
    }
  }
}

TEST(Mesh, HybridKeepsToTheCheaperMeshBetweenNodes) {
  for (const int nodes : {2, 3, 4}) {
    const Case dense = Case::even(nodes * 8, 8, 12, 8);
    const Fabric fabric = cluster(nodes, 8, Route::Message);
    EXPECT_LE(traffic_between_nodes(dense, fabric, Strategy::Hybrid), 4.0 * (nodes - 1) / nodes);
    EXPECT_LE(imbalance(proved_plan(dense.problem(), fabric, Strategy::Hybrid)), 1.05);
  }
}

TEST(Mesh, DemandBringsEachNamedBlockIntoANodeOnceInFewMessages) {
  constexpr std::int64_t kBlocksEachNode = 4 * 6;
  Case sparse = Case::even(12, 6 * 8, 2, 8);
  sparse.draw_mask(1, 0.03, 8, 8);
  std::map<std::array<std::int64_t, 3>, int> named;
  for (int plane = 0; plane < 2; ++plane) {
    for (std::int64_t query = 0; query < 3 * kBlocksEachNode; ++query) {
      for (std::int64_t key = 0; key < 3 * kBlocksEachNode; ++key) {
        if (sparse.keeps(plane, query * 8, key * 8) &&
            query / kBlocksEachNode != key / kBlocksEachNode) {
          ++named[{plane, query / kBlocksEachNode, key}];
        }
      }
    }
  }
  std::int64_t rows = 0;
  std::map<std::array<int, 3>, int> messages;
  for_each_crossing(proved_plan(sparse.problem(), cluster(3, 4, Route::Message), Strategy::Demand),
                    [&](auto, const plan::Copy& copy, const plan::CopyRun& run) {
                      rows += run.rows;
                      // Keys and values, of two planes.
                      EXPECT_LE((++messages[{copy.batch, run.from.rank(), run.to.rank()}]), 4);
                    });
  EXPECT_EQ(rows, std::ssize(named) * 8 * 2);
}

TEST(Torus, StartsOnItsOwnNodeWithItsPullsIssuedAndMergesNothing) {
  const Problem problem = Case::even(8, 128, 4, 64).problem();
  const Fabric fabric = cluster(4, 2, Route::Put);
  // The stages before any squeeze.
  const plan::Plan plan = planner::write_plan(
      problem, fabric, planner::Planner(problem, fabric, {Strategy::Torus}).schedule());
  verify::verify(problem, plan);
  std::vector<std::size_t> launches;
  for (std::size_t index = 0; index < plan.operations.size(); ++index) {
    const plan::Operation& operation = plan.operations[index];
    EXPECT_FALSE(std::holds_alternative<plan::Merge>(operation.action));
    if (operation.rank == 0 && std::holds_alternative<plan::Attend>(operation.action)) {
      launches.push_back(index);
    }
  }
  ASSERT_EQ(launches.size(), 4 + 2 + 4);
  for (const std::int32_t earlier : plan.operations[launches.front()].after) {
    EXPECT_EQ(plan.fabric.nodes[plan.operations[earlier].rank], 0);
  }
  // In shards of one plane: rank 0 gets Q from three nodes and K and V from one before it starts,
  // and has sent all outputs home before its last launch.
  std::int64_t early = 0;
  std::int64_t late = 0;
  for_each_crossing(plan, [&](std::size_t index, const auto&, const plan::CopyRun& run) {
    early += index < launches.front() && run.to.rank() == 0 ? run.rows : 0;
    late += index > launches.back() ? run.rows : 0;
  });
  EXPECT_EQ(early, (3 + 2) * 128);
  EXPECT_EQ(late, 0);
}

/// The most softmax states that one launch continues.
std::int64_t most_state_rows(const plan::Plan& plan) {
  std::int64_t most = 0;
  for (const plan::Operation& operation : plan.operations) {
    if (const auto* attend = std::get_if<plan::Attend>(&operation.action)) {
      std::int64_t rows = 0;
      for (const plan::QueryRun& run : attend->queries) {
        rows += run.state_in ? run.rows : 0;
      }
      most = std::max(most, rows);
    }
  }
  return most;
}

TEST(Torus, NeedsOneExtraCopyOfEachTensorBesideItsState) {
  for (const int nodes : {2, 3, 4}) {
    for (const std::int64_t heads : {4, 5, 6, 7, 8, 9, 10, 11, 12, 16, 18, 24, 25, 48}) {
      SCOPED_TRACE(std::to_string(nodes) + " nodes, " + std::to_string(heads) + " heads");
      const Problem problem = Case::even(nodes * 8, 128, heads, 128).problem();
      const plan::Plan plan =
          planner::make_plan(problem, cluster(nodes, 8, Route::Message), {Strategy::Torus}).plan;
      const std::int64_t rows = 128 * heads;
      const std::int64_t state_rows = most_state_rows(plan);
      // With few heads, a round is most of the layer.
      EXPECT_LE(state_rows, heads >= 12 ? rows / 3 : rows);
      EXPECT_LE(workspace_bytes(plan),
                4 * rows * 128 * 2 + state_rows * row_bytes(plan.shape, plan::RowKind::State));
    }
  }
}

TEST(Torus, IsRightAtEverySqueeze) {
  const Problem problem = Case::even(12, 16, 4, 8).problem();
  const Fabric fabric = cluster(3, 4, Route::Message);
  std::size_t steps = 0;
  for (int squeeze = 0; squeeze <= 2; ++squeeze) {
    const auto schedule = planner::Planner(problem, fabric, {Strategy::Torus}).schedule(squeeze);
    EXPECT_GT(schedule.steps.size(), steps);
    steps = schedule.steps.size();
    EXPECT_NO_THROW(verify::verify(problem, planner::write_plan(problem, fabric, schedule)));
  }
}

TEST(Mesh, KeysThatGoRoundARingTogetherAreOnePiece) {
  const Problem problem = Case::even(24, 8, 4, 8).problem();
  const Fabric fabric = cluster(6, 4, Route::Message);
  const planner::Residency residency(problem, planner::Nodes(fabric),
                                     planner::Planner(problem, fabric, {Strategy::Usp}).schedule());
  ASSERT_EQ(residency.steps(), 6);
  for (int step = 2; step < residency.steps(); ++step) {
    const auto pieces = residency.arriving(step, 5);
    ASSERT_EQ(pieces.size(), 2);
    EXPECT_EQ(pieces[0]->layout->rows(), 4 * 8);
  }
  proved_plan(problem, fabric, Strategy::Usp);
}

TEST(Mesh, PlansVerifyOn64NodesOf8) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "too slow under the sanitizers";
#endif
  EXPECT_DOUBLE_EQ(
      traffic_between_nodes(Case::even(512, 2, 8, 8), cluster(64, 8, Route::Put), Strategy::Usp),
      2 * 63);
  EXPECT_DOUBLE_EQ(traffic_between_nodes(Case::even(512, 2, 64, 8), cluster(64, 8, Route::Message),
                                         Strategy::Torus),
                   4.0 * 63 / 64);
}

}  // namespace
}  // namespace seqweave::testing
