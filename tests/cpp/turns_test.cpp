// Peers that share a receiver's PCIe link write to it one at a time.

#include <gtest/gtest.h>

#include "choice/choice.hpp"
#include "engine_support/cases.hpp"
#include "topology/data.hpp"

namespace seqweave::testing {
namespace {

using planner::Strategy;

/// Few heads of many tokens, so that all writes are large. The shards differ by a few percent.
Case nearly_even(std::int64_t tokens_each = 8192) {
  Case given = Case::even(4, tokens_each, 12, 128);
  given.holdings[1].tokens += tokens_each / 64;
  given.holdings[2].tokens -= tokens_each / 64;
  return given;
}

Fabric fabric_of(const TopologyData& machine, Route route = Route::Direct) {
  Fabric fabric = Fabric::uniform(machine.ranks(), machine.sites.front().processors, route);
  choice::note_links(finish_topology(machine), fabric);
  return fabric;
}

Fabric without_turns(Fabric fabric) {
  fabric.saturating.clear();
  return fabric;
}

/// Pairs of writes that reach one receiver at the same time.
int count_meetings(const plan::Plan& plan, const sim::Timeline& timeline) {
  std::vector<std::vector<sim::Span>> arrivals(plan.ranks());
  int meetings = 0;
  for (std::size_t index = 0; index < plan.operations.size(); ++index) {
    const plan::Operation& operation = plan.operations[index];
    if (operation.lane != plan::Lane::Send) {
      continue;
    }
    const sim::Span span = timeline.spans[index];
    auto& others = arrivals[std::get<plan::Copy>(operation.action).runs.front().to.rank()];
    for (const sim::Span other : others) {
      meetings += span.begin < other.end && other.begin < span.end ? 1 : 0;
    }
    others.push_back(span);
  }
  return meetings;
}

TEST(Turns, KeepTheLinksBusyWhereShardsDiffer) {
  TopologyData machine = Topology::preset("pcie4", 4).data();
  machine.rates.attention_tflops = 2000;
  const Problem problem = nearly_even().problem();
  const plan::Plan free =
      proved_plan(problem, without_turns(fabric_of(machine)), Strategy::Ulysses);
  const sim::Timeline queueing = sim::simulate(free, machine);
  EXPECT_GT(count_meetings(free, queueing), 0);
  EXPECT_GT(queueing.seconds, 1.25 * queueing.busiest_link.seconds);

  const plan::Plan ordered = proved_plan(problem, fabric_of(machine), Strategy::Ulysses);
  const sim::Timeline in_turn = sim::simulate(ordered, machine);
  EXPECT_EQ(count_meetings(ordered, in_turn), 0);
  EXPECT_LT(in_turn.seconds, 1.1 * in_turn.busiest_link.seconds);
}

TEST(Turns, LeaveEveryStrategyProvedWithItsBytes) {
  const TopologyData machine = Topology::preset("pcie5", 4).data();
  const Problem problem = hunyuan_layer(4).problem();
  for (const Strategy strategy : kStrategies) {
    const plan::Plan free =
        planner::make_plan(problem, without_turns(fabric_of(machine)), {strategy}).plan;
    EXPECT_EQ(bytes_moved(proved_plan(problem, fabric_of(machine), strategy)), bytes_moved(free))
        << to_string(strategy);
  }
}

TEST(Turns, RandomProblemsVerifyOnAnyRoutes) {
  int plans_with_turns = 0;
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Case drawn = Case::random(seed, 300);
    // No kernel takes such rows, but they put a small plan's writes on both sides of the threshold.
    drawn.shape.head_dim *= 512;
    drawn.shape.coded_wire = seed % 7 == 0;
    Fabric fabric = any_fabric(drawn.ranks(), seed);
    fabric.has_routers = seed % 4 == 0;
    fabric.saturating.assign(fabric.routes.size(), true);
    const Problem problem = drawn.mask && seed % 2 == 1 ? drawn.dynamic_problem() : drawn.problem();
    for (const Strategy strategy : kStrategies) {
      const plan::Plan ordered = proved_plan(problem, fabric, strategy);
      const plan::Plan free = planner::make_plan(problem, without_turns(fabric), {strategy}).plan;
      EXPECT_EQ(bytes_moved(ordered), bytes_moved(free)) << to_string(strategy);
      plans_with_turns += hash(ordered) != hash(free) ? 1 : 0;
    }
  }
  EXPECT_GT(plans_with_turns, 40);
}

bool takes_turns(const Case& given, const Fabric& fabric) {
  const auto hash_for = [&](const Fabric& links) {
    return hash(planner::make_plan(given.problem(), links, {Strategy::Ulysses}).plan);
  };
  return hash_for(fabric) != hash_for(without_turns(fabric));
}

TEST(Turns, AreOnlyForLargeWritesThatFillALink) {
  const TopologyData pcie = Topology::preset("pcie5", 4).data();
  EXPECT_TRUE(takes_turns(nearly_even(), fabric_of(pcie)));
  EXPECT_FALSE(takes_turns(nearly_even(256), fabric_of(pcie)));
  EXPECT_FALSE(takes_turns(nearly_even(), fabric_of(pcie, Route::Staged)));
  EXPECT_FALSE(takes_turns(nearly_even(), fabric_of(Topology::preset("nvswitch", 4).data())));

  TopologyData one_gpu = pcie;
  TopologyData two_sockets = pcie;
  TopologyData cores = pcie;
  for (int rank = 0; rank < pcie.ranks(); ++rank) {
    one_gpu.sites[rank].device = 0;
    two_sockets.sites[rank].socket = rank / 2;
  }
  cores.kind = DeviceKind::Cpu;
  for (const TopologyData& machine : {one_gpu, two_sockets, cores}) {
    EXPECT_FALSE(takes_turns(nearly_even(), fabric_of(machine)));
  }
}

}  // namespace
}  // namespace seqweave::testing
