#include <gtest/gtest.h>

#include "choice/choice.hpp"
#include "engine_support/cases.hpp"
#include "planner/writer.hpp"
#include "verify/verify.hpp"

namespace seqweave::testing {
namespace {

using planner::Strategy;

/// Wan 1.3B at 480p on whole A100s, where a rank's queries fill its processors only a few times.
class WanOnPcie {
 public:
  static constexpr std::int64_t kTokens = 32760;
  static constexpr std::int64_t kHeadDim = 128;

  WanOnPcie(int ranks, Route route, std::int64_t heads = 12)
      : machine_(Topology::preset("pcie4", ranks).data()),
        problem_(Case::even(ranks, kTokens / ranks, heads, kHeadDim).problem()),
        fabric_(Fabric::uniform(ranks, machine_.sites.front().processors, route)) {}

  Rates& rates() { return machine_.rates; }

  choice::Trial coarse(const planner::Settings& settings) const {
    return timed(planner::make_plan(problem_, fabric_, settings).plan);
  }

  choice::Trial finest(const planner::Settings& settings) const {
    const auto schedules = planner::Planner(problem_, fabric_, settings).finer_schedules();
    return timed(planner::write_plan(problem_, fabric_, schedules.at(schedules.size() - 1)));
  }

  choice::Trial chosen(const planner::Settings& settings) const {
    choice::Trial trial =
        choice::try_strategy(problem_, fabric_, finish_topology(machine_), settings);
    verify::verify(problem_, trial.planned.plan);
    return trial;
  }

  bool stays_coarse(const planner::Settings& settings) const {
    return hash(chosen(settings).planned.plan) == hash(coarse(settings).planned.plan);
  }

  double workspace_shards(const choice::Trial& trial) const {
    return static_cast<double>(workspace_bytes(trial.planned.plan) * fabric_.ranks) /
           static_cast<double>(kTokens * problem_.shape().heads * kHeadDim * 2);
  }

 private:
  choice::Trial timed(plan::Plan plan) const {
    return choice::simulated({Strategy::Auto, std::move(plan)}, finish_topology(machine_));
  }

  TopologyData machine_;
  Problem problem_;
  Fabric fabric_;
};

TEST(Refinement, ALayerOfOneRoundComesToHideItsKernels) {
  for (const Route route : {Route::Direct, Route::Staged}) {
    const WanOnPcie layer(8, route);
    const choice::Trial coarse = layer.coarse({Strategy::Hybrid});
    const choice::Trial chosen = layer.chosen({Strategy::Hybrid});
    const double kernels = coarse.timeline.kernel_seconds;
    const double link = coarse.timeline.busiest_link.seconds;
    EXPECT_GT(coarse.timeline.seconds, link + kernels);
    EXPECT_LT(chosen.timeline.seconds, coarse.timeline.seconds - kernels / 2);
    EXPECT_EQ(bytes_moved(chosen.planned.plan), bytes_moved(coarse.planned.plan));
    EXPECT_EQ(hash(layer.chosen({}).planned.plan), hash(chosen.planned.plan));
  }
}

TEST(Refinement, FastLinksAndCallsWithoutOverlapKeepTheirPlans) {
  WanOnPcie layer(8, Route::Direct);
  EXPECT_TRUE(layer.stays_coarse({Strategy::Hybrid, false}));
  Rates& rates = layer.rates();
  rates.up_gb_per_s = rates.down_gb_per_s = rates.duplex_gb_per_s = rates.socket_gb_per_s = 10'000;
  EXPECT_TRUE(layer.stays_coarse({Strategy::Hybrid}));
}

TEST(Refinement, AFinerPlanMustPayForItsHostTime) {
  WanOnPcie layer(4, Route::Direct);
  EXPECT_FALSE(layer.stays_coarse({Strategy::Ulysses}));
  layer.rates().call_us = 50;
  EXPECT_LT(layer.finest({Strategy::Ulysses}).timeline.seconds,
            0.96 * layer.coarse({Strategy::Ulysses}).timeline.seconds);
  EXPECT_TRUE(layer.stays_coarse({Strategy::Ulysses}));
}

TEST(Refinement, AWorkspaceUnderFourShardsStaysSo) {
  const WanOnPcie layer(4, Route::Staged, 4);
  const choice::Trial coarse = layer.coarse({Strategy::Ulysses});
  const choice::Trial finest = layer.finest({Strategy::Ulysses});
  EXPECT_LT(finest.timeline.seconds, 0.9 * coarse.timeline.seconds);
  EXPECT_GT(layer.workspace_shards(finest), 4);
  EXPECT_LT(layer.workspace_shards(layer.chosen({Strategy::Ulysses})), 4);
}

/// Time and bytes of the plan that is chosen, over those of `hybrid` with its islands.
std::pair<double, double> over_islands(const std::vector<masks::Extent>& shapes,
                                       Strategy strategy) {
  const Topology topology = Topology::preset("pcie4", 8, 1, "rtx4090");
  Fabric fabric = Fabric::uniform(8, topology.data().sites.front().processors, Route::Staged);
  choice::note_links(topology, fabric);
  const Case layer = hunyuan_layer(8, shapes);
  EXPECT_TRUE(is_cut_into_islands(layer, fabric));
  const Problem problem = layer.problem();
  const choice::Trial islands =
      choice::simulated(planner::make_plan(problem, fabric, {Strategy::Hybrid}), topology);
  const choice::Trial chosen = choice::try_strategy(problem, fabric, topology, {strategy});
  verify::verify(problem, chosen.planned.plan);
  return {chosen.timeline.seconds / islands.timeline.seconds,
          static_cast<double>(bytes_moved(chosen.planned.plan)) /
              static_cast<double>(bytes_moved(islands.planned.plan))};
}

TEST(Refinement, IslandsGiveWayOnlyWhereSocketsMakeThemSlower) {
  for (const Strategy strategy : {Strategy::Hybrid, Strategy::Auto}) {
    const auto [time, bytes] = over_islands({{5, 6, 1}, {1, 5, 7}}, strategy);
    EXPECT_LT(time, 0.9);
    EXPECT_GT(bytes, 1.1);
  }
  // Without its islands, this layer would move 40% more.
  EXPECT_LT(over_islands({{1, 6, 10}}, Strategy::Hybrid).second, 1.01);
}

TEST(Refinement, EveryFinerScheduleIsProvedAndMovesTheSameBytes) {
  int proved = 0;
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    const Problem problem = Case::random(seed, 1200).problem();
    Fabric fabric = seed % 2 == 0 ? mixed_fabric(problem.ranks(), seed)
                                  : scattered_nodes(problem.ranks(), seed, Route::Message);
    fabric.processors = 9;
    for (const Strategy strategy : kStrategies) {
      SCOPED_TRACE(to_string(strategy));
      const plan::Plan coarse = planner::make_plan(problem, fabric, {strategy}).plan;
      for (const auto& schedule : planner::Planner(problem, fabric, {strategy}).finer_schedules()) {
        const plan::Plan finer = planner::write_plan(problem, fabric, schedule);
        verify::verify(problem, finer);
        EXPECT_EQ(bytes_moved(finer), bytes_moved(coarse));
        ++proved;
      }
    }
  }
  EXPECT_GT(proved, 100);
}

}  // namespace
}  // namespace seqweave::testing
