#include "sim/simulator.hpp"

#include <gtest/gtest.h>

#include <cstdlib>
#include <limits>

#include "choice/bound.hpp"
#include "choice/choice.hpp"
#include "engine_support/cases.hpp"
#include "machine/position.hpp"
#include "planner/schedule.hpp"
#include "verify/verify.hpp"

namespace seqweave::testing {
namespace {

using plan::Address;
using plan::Lane;
using plan::Space;
using planner::Strategy;

constexpr std::int64_t kGigabyte = 1'000'000'000;

/// Plans of copies alone, on links with round rates and no latency, so that their times can be
/// worked out by hand.
class Simulator : public ::testing::Test {
 protected:
  static TopologyData round_rates(const Topology& topology) {
    TopologyData data = topology.data();
    data.rates = {.processors = 108,
                  .attention_tflops = 100,
                  .memory_gb_per_s = 1000,
                  .up_gb_per_s = 10,
                  .down_gb_per_s = 10,
                  .duplex_gb_per_s = 8,
                  .nvlink_gb_per_s = 10,
                  .socket_gb_per_s = 5,
                  .host_memory_gb_per_s = 1000,
                  .nic_gb_per_s = 2};
    return data;
  }

  void copy(int rank, Lane lane, Address from, Address to, std::vector<std::int32_t> after = {},
            int batch = -1) {
    const plan::CopyRun run = {from, to, kGigabyte, plan::RowKind::Byte};
    operations_.push_back({rank, lane, plan::Copy{{run}, batch}, std::move(after)});
  }

  static Address arena(int rank) { return {rank, Space::Arena, 0}; }
  static Address staging(int rank) { return {rank, Space::Staging, 0}; }
  void write(int from, int to, Lane lane = Lane::Send) { copy(from, lane, arena(from), arena(to)); }
  void upload(int rank) { copy(rank, Lane::Send, arena(rank), staging(rank)); }
  void download(int from, int to, std::vector<std::int32_t> after = {}) {
    copy(to, Lane::Receive, staging(from), arena(to), std::move(after));
  }

  /// When each of the operations so far ends, which it then forgets.
  void expect_ends(const std::vector<double>& ends) {
    const plan::Plan plan = {.footprints = std::vector<plan::Footprint>(machine_.ranks()),
                             .operations = std::exchange(operations_, {})};
    const sim::Timeline timeline = sim::simulate(plan, machine_);
    ASSERT_EQ(timeline.spans.size(), ends.size());
    for (std::size_t index = 0; index < ends.size(); ++index) {
      EXPECT_NEAR(timeline.spans[index].end, ends[index], 1e-9) << "operation " << index;
    }
    EXPECT_NEAR(timeline.seconds, std::ranges::max(ends), 1e-9);
  }

  TopologyData machine_ = round_rates(Topology::preset("pcie4"));
  std::vector<plan::Operation> operations_;
};

TEST_F(Simulator, OnlyCopiesThatShareALinkSlowEachOther) {
  write(0, 1);
  write(2, 3);
  expect_ends({0.1, 0.1});
  write(0, 1);
  write(2, 1);
  expect_ends({0.2, 0.2});
  write(0, 4);
  write(1, 5);
  write(6, 2);
  expect_ends({0.4, 0.4, 0.2});
}

TEST_F(Simulator, ACopySpeedsUpWhenAnotherEnds) {
  write(0, 4);
  write(5, 6);
  write(5, 4);
  // The first has 0.5 GB left at 0.1 s, and keeps its 5 GB/s. The last gets 5, then 10.
  expect_ends({0.2, 0.1, 0.25});
}

TEST_F(Simulator, GpusBehindASwitchShareItsUplinkButNotWithEachOther) {
  machine_.sites[1].uplink = machine_.sites[0].uplink;
  upload(0);
  upload(1);
  upload(2);
  expect_ends({0.2, 0.2, 0.1});
  write(0, 1);
  write(1, 0);
  expect_ends({0.1, 0.1});
}

TEST_F(Simulator, AHostPortIsSlowerWhileBothDirectionsAreBusy) {
  upload(0);
  download(0, 1, {0});
  expect_ends({0.1, 0.2});
  upload(0);
  download(1, 0);
  expect_ends({0.125, 0.125});
}

TEST_F(Simulator, RanksOnOneGpuTakeTurnsOnItsCopyEngines) {
  machine_.sites[1].device = machine_.sites[0].device;
  upload(0);
  upload(1);
  expect_ends({0.1, 0.2});
}

TEST_F(Simulator, CallsCostHostTimeAndLatency) {
  machine_.rates.call_us = 300'000;
  machine_.rates.start_us = 20'000;
  machine_.rates.piece_us = 1000;
  upload(0);
  upload(0);
  expect_ends({0.421, 0.721});
}

TEST_F(Simulator, EachStridedPieceOfAnUploadStartsAfresh) {
  // A row takes 1 ms, and a start 100.
  constexpr std::int64_t kRowBytes = 10'000'000;
  constexpr std::int64_t kShardRows = 10;
  machine_.rates.start_us = 100'000;
  const auto seconds = [&](Space space,
                           std::initializer_list<std::pair<int, int>> firsts_and_rows) {
    plan::Copy copy;
    Address to = staging(0);
    for (const auto& [first, rows] : firsts_and_rows) {
      copy.runs.push_back({{0, space, first * kRowBytes}, to, rows});
      to = to + rows * kRowBytes;
    }
    const plan::Plan plan = {.shape = {.heads = 3, .head_dim = kRowBytes / 2},
                             .footprints = std::vector<plan::Footprint>(machine_.ranks()),
                             .operations = {{0, Lane::Send, copy, {}}},
                             .shard_rows = {kShardRows}};
    return sim::simulate(plan, machine_).seconds;
  };
  EXPECT_NEAR(seconds(Space::Arena, {{0, 1}, {2, 2}, {5, 3}}), 0.106, 1e-9);
  EXPECT_NEAR(seconds(Space::Key, {{0, 1}, {2, 2}, {5, 3}}), 0.306, 1e-9);
  EXPECT_NEAR(seconds(Space::Key, {{0, 2}, {3, 2}, {6, 2}}), 0.106, 1e-9) << "a series is one";
  EXPECT_NEAR(seconds(Space::Key, {{0, 30}}), 0.330, 1e-9) << "three heads are three";
}

TEST_F(Simulator, NvlinksAndNicsAreShared) {
  machine_ = round_rates(Topology::preset("p4de", 8, 2));
  write(0, 7);
  write(1, 7);
  write(2, 3);
  expect_ends({2 / 120.0, 2 / 120.0, 1 / 120.0});
  write(0, 8, Lane::Network);
  write(1, 10, Lane::Network);
  write(2, 12, Lane::Network);
  expect_ends({1, 1, 0.5});
}

TEST_F(Simulator, ThePutsOfAnOperationMoveTogether) {
  machine_ = round_rates(Topology::preset("p4de", 1, 4));
  write(0, 1, Lane::Network);
  auto& runs = std::get<plan::Copy>(operations_.back().action).runs;
  runs.push_back({arena(0), arena(2), kGigabyte, plan::RowKind::Byte});
  write(3, 1, Lane::Network);
  // In turn, the second put would start only after the first had shared its receiver for 1 s.
  expect_ends({1, 1});
}

TEST_F(Simulator, AMessageWaitsForItsReceiver) {
  machine_ = round_rates(Topology::preset("p4de", 1, 2));
  upload(1);
  copy(0, Lane::Network, arena(0), Address::wire(0, 1), {}, 0);
  copy(1, Lane::Network, Address::wire(0, 1), arena(1), {0, 1}, 0);
  expect_ends({0.1, 0.6, 0.6});
}

TEST_F(Simulator, CpuRanksDoOneThingAtATime) {
  machine_.kind = DeviceKind::Cpu;
  upload(0);
  download(1, 0);
  expect_ends({0.1, 0.2});
}

/// PCIe nodes that fit a fabric.
Topology topology_of(const Fabric& fabric) {
  TopologyData data = Topology::preset("pcie4", fabric.ranks).data();
  for (int rank = 0; rank < fabric.ranks; ++rank) {
    data.sites[rank].node = fabric.nodes[rank];
    data.sites[rank].nic = rank % 2;
  }
  // Without latencies, arithmetic and links decide even small problems.
  data.rates.call_us = data.rates.start_us = data.rates.piece_us = data.rates.network_us = 0;
  data.rates.attention_tflops = 20;
  return finish_topology(std::move(data));
}

TEST(Choice, BoundsHoldAndAutoIsNearTheBestCandidate) {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    const Case drawn = Case::random(seed, 400);
    const Problem problem = seed % 4 == 0 ? drawn.dynamic_problem() : drawn.problem();
    const Route between = seed % 2 == 0 ? Route::Put : Route::Message;
    const Fabric fabric = seed % 3 == 0 ? mixed_fabric(drawn.ranks(), seed)
                                        : scattered_nodes(drawn.ranks(), seed, between);
    const Topology topology = topology_of(fabric);
    double best = std::numeric_limits<double>::max();
    for (const Strategy strategy : choice::candidates(problem, fabric)) {
      SCOPED_TRACE(to_string(strategy));
      const auto [planned, timeline] = choice::try_strategy(problem, fabric, topology, {strategy});
      const double bound =
          strategy == Strategy::Ring
              ? choice::least_ring_seconds(problem, fabric, topology.data())
              : choice::least_seconds(problem, fabric, topology.data(),
                                      planner::Planner(problem, fabric, {strategy}).schedule());
      // The simulator takes events within a nanosecond together.
      EXPECT_LE(bound, timeline.seconds * 1.001);
      EXPECT_LE(timeline.busiest_link.seconds, timeline.seconds * 1.001);
      best = std::min(best, timeline.seconds);
    }
    const choice::Trial chosen = choice::try_strategy(problem, fabric, topology, {});
    verify::verify(problem, chosen.planned.plan);
    EXPECT_LE(chosen.timeline.seconds * (1 - choice::kLeastGain), best);
    EXPECT_FALSE(problem.is_dynamic() && chosen.planned.strategy == Strategy::Demand);
  }
}

TEST(Choice, OfTwoAlmostEqualTimesTakesTheOneThatSparesItsLink) {
  constexpr int kRanks = 4;
  const Problem problem = hunyuan_layer(kRanks).problem();
  const Fabric fabric = Fabric::uniform(kRanks, 132, Route::Staged);
  TopologyData data = Topology::preset("pcie5", kRanks, 1, "h100").data();
  data.rates.host_memory_gb_per_s = 1000;
  data.rates.up_gb_per_s = data.rates.down_gb_per_s = 55;
  int close_calls = 0;
  for (int rate = 40; rate <= 54; ++rate) {
    data.rates.duplex_gb_per_s = rate;
    const Topology topology = finish_topology(data);
    const auto timeline = [&](Strategy strategy) {
      return choice::try_strategy(problem, fabric, topology, {strategy}).timeline;
    };
    const sim::Timeline ulysses = timeline(Strategy::Ulysses);
    const sim::Timeline hybrid = timeline(Strategy::Hybrid);
    if (ulysses.seconds < hybrid.seconds && hybrid.seconds < 1.02 * ulysses.seconds &&
        ulysses.busiest_link.seconds > 0.9 * ulysses.seconds) {
      ++close_calls;
      EXPECT_EQ(timeline(Strategy::Auto).seconds, hybrid.seconds) << rate << " GB/s";
    }
  }
  EXPECT_GT(close_calls, 0);
}

TEST(Machine, PositionsBecomeSharedLinks) {
  // Two ranks on the first GPU, which a bridge of 4 NVLinks joins to the second.
  std::vector<machine::Position> positions(4);
  for (int rank = 0; rank < 4; ++rank) {
    const int gpu = std::max(rank - 1, 0);
    positions[rank] = {.kind = DeviceKind::Cuda,
                       .uuid = {static_cast<char>(gpu)},
                       .processors = 50,
                       .address = machine::pci_address(0, 16 + gpu, 0),
                       .direct_nvlinks = gpu < 2 ? 4 : 0,
                       .socket = gpu / 2,
                       .uplink = machine::pci_address(0, gpu / 2, 0)};
    positions[rank].nvlink_peers.fill(machine::pci_address(0, 17 - gpu, 0));
  }
  const Topology topology = machine::assemble(positions, std::vector(4, 0),
                                              [](int from, int to) { return from + to == 2; },
                                              {Topology::preset("pcie4").data().rates});
  const TopologyData& data = topology.data();
  EXPECT_EQ(data.first_sharers(&Site::device), (std::vector{0, 0, 2, 3}));
  EXPECT_EQ(data.first_sharers(&Site::uplink), (std::vector{0, 0, 0, 3}));
  EXPECT_EQ(data.connection(1, 2).nvlinks, 4);
  EXPECT_EQ(data.connection(0, 1).nvlinks + data.connection(2, 3).nvlinks, 0);
  EXPECT_TRUE(data.connection(0, 2).peer_access);
  EXPECT_FALSE(data.connection(0, 3).peer_access);
}

TEST(Machine, HwlocFindsSwitchesSocketsAndNics) {
  // The tree is read once, and nothing else in this program asks for it.
  setenv("HWLOC_XMLFILE", SEQWEAVE_TEST_DATA "/two_sockets.xml", 1);
  std::vector<machine::Position> gpus;
  for (const int bus : {0x03, 0x04, 0x11, 0x81}) {
    gpus.push_back({.kind = DeviceKind::Cuda, .address = machine::pci_address(0, bus, 0)});
    const std::string problem = machine::ask_hwloc(gpus.back());
    if (problem.find("libhwloc") != std::string::npos) {
      GTEST_SKIP() << problem;
    }
    ASSERT_EQ(problem, "");
  }
  EXPECT_EQ(gpus[0].uplink, gpus[1].uplink);
  EXPECT_NE(gpus[0].uplink, gpus[2].uplink);
  EXPECT_EQ(gpus[2].socket, 0);
  EXPECT_EQ(gpus[3].socket, 1);
  EXPECT_EQ(gpus[0].rdma_nics, 1);
}

}  // namespace
}  // namespace seqweave::testing
