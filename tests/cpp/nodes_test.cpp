// Couriers and watchdogs on the threads of one process, where ThreadSanitizer can see them.

#include <gtest/gtest.h>
#include <unistd.h>

#include <barrier>
#include <numeric>
#include <optional>

#include "base/threads.hpp"
#include "runtime/courier.hpp"
#include "runtime/program.hpp"
#include "runtime/watchdog.hpp"
#include "seqweave/error.hpp"
#include "transport/transport.hpp"

namespace seqweave::testing {
namespace {

using runtime::Board;

struct IdleNetwork final : transport::Network {
  std::string name() const override { return "idle"; }
  int processors() const override { return 0; }
  void abandon() override { abandoned = true; }

  std::atomic<bool> abandoned = false;
};

/// Starts a call that cannot end without `lost`, and waits as its queue would.
void wait_for_lost_rank(Board& board, int lost, const IdleNetwork& network) {
  const int compute = static_cast<int>(plan::Lane::Compute);
  board.mark_enqueued(compute, runtime::kSignalsPerCall);
  std::atomic_ref(*board.flag(board.rank(), compute)).store(runtime::kSignalsPerCall);
  const auto deadline = std::chrono::steady_clock::now() + board.timeout();
  while (!network.abandoned || board.reached(lost, compute) == 0) {
    ASSERT_LT(std::chrono::steady_clock::now(), deadline);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  EXPECT_TRUE(board.is_released());
  try {
    board.throw_if_failed();
    ADD_FAILURE() << "the group has not failed";
  } catch (const GroupError& error) {
    EXPECT_PRED_FORMAT2(::testing::IsSubstring, "rank 4 died before it had finished call 1",
                        error.what());
  }
}

TEST(Nodes, ShareTheirMailAndReleaseEveryWaitWhenARankIsLost) {
  const std::vector<int> nodes = {0, 1, 0, 1, 2};
  const int ranks = static_cast<int>(nodes.size());
  const int lost = ranks - 1;
  const auto context = device::open_context(Device{});
  std::array<device::Memory, 3> memories;
  for (device::Memory& memory : memories) {
    memory = transport::make_host_transport(*context)->allocate(Board::bytes(ranks)).memory;
  }
  std::vector endpoints(ranks, transport::Endpoint::loopback());
  std::vector<transport::Socket> listeners(ranks);
  std::ranges::transform(endpoints, listeners.begin(), transport::Socket::listen);

  std::barrier meeting(ranks);
  std::atomic<bool> answers = false;
  run_on_threads(ranks, [&](int rank) {
    const device::Guard leave(&meeting, [](auto* left) { left->arrive_and_drop(); });
    std::vector<int> processes(ranks);
    std::ranges::transform(nodes, processes.begin(),
                           [&](int node) { return node == nodes[rank] ? getpid() : Board::kFar; });
    Board board(memories[nodes[rank]], rank, processes, {});
    runtime::Courier courier(board, nodes);
    courier.connect(endpoints, {1, 2});
    courier.accept(listeners[rank], {1, 2});
    IdleNetwork network;
    // One node is slow to answer, and the other must not release its queues until it has.
    std::optional<runtime::Watchdog> watchdog;
    if (nodes[rank] != 1) {
      watchdog.emplace(board, nodes, &network, nullptr);
    }
    for (int round = 0; round < 100; ++round) {
      std::vector<int> expected(ranks);
      std::iota(expected.begin(), expected.end(), round);
      EXPECT_EQ(board.all_gather(round + rank, "count"), expected);
    }
    meeting.arrive_and_wait();
    if (nodes[rank] == 1) {
      std::this_thread::sleep_for(std::chrono::milliseconds(600));
      answers = true;
      watchdog.emplace(board, nodes, &network, nullptr);
    }
    if (rank != lost) {
      wait_for_lost_rank(board, lost, network);
      EXPECT_TRUE(answers);
      meeting.arrive_and_wait();
    }
  });
}

}  // namespace
}  // namespace seqweave::testing
