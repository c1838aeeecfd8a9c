// Couriers, watchdogs and networks on the threads of one process, where ThreadSanitizer can see
// them.

#include <gtest/gtest.h>
#include <unistd.h>

#include <barrier>
#include <cmath>
#include <numeric>

#include "api/arguments.hpp"
#include "base/threads.hpp"
#include "engine_support/jitter.hpp"
#include "engine_support/late_network.hpp"
#include "engine_support/numbers.hpp"
#include "runtime/executor.hpp"
#include "runtime/introductions.hpp"

namespace seqweave::testing {
namespace {

using runtime::Board;

/// A board for each node of the fabric, and couriers between them.
class Boards {
 public:
  explicit Boards(Fabric fabric)
      : fabric_(std::move(fabric)),
        memories_(std::ranges::max(fabric_.nodes) + 1),
        endpoints_(fabric_.ranks, transport::Endpoint::loopback()),
        listeners_(fabric_.ranks) {
    for (device::Memory& memory : memories_) {
      memory = make_board_memory(fabric_.ranks);
    }
    std::ranges::transform(endpoints_, listeners_.begin(), transport::Socket::listen);
  }

  /// Collective.
  std::unique_ptr<runtime::Membership> join(int rank) const {
    const std::vector<int>& nodes = fabric_.nodes;
    std::vector<int> processes(nodes.size());
    std::ranges::transform(nodes, processes.begin(),
                           [&](int node) { return node == nodes[rank] ? getpid() : Board::kFar; });
    auto membership = std::make_unique<runtime::Membership>(
        Board(memories_[nodes[rank]], rank, processes, {}), fabric_);
    membership->courier = std::make_unique<runtime::Courier>(membership->board, nodes);
    membership->courier->connect(endpoints_, {1, 2});
    membership->courier->accept(listeners_[rank], {1, 2});
    return membership;
  }

 private:
  Fabric fabric_;
  std::vector<device::Memory> memories_;
  std::vector<transport::Endpoint> endpoints_;
  std::vector<transport::Socket> listeners_;
};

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
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, "rank 4 died before it had finished call 1",
                      message_of<GroupError>([&] { board.throw_if_failed(); }));
}

TEST(Nodes, ShareTheirMailAndReleaseEveryWaitWhenARankIsLost) {
  const std::vector<int> nodes = {0, 1, 0, 1, 2};
  const int ranks = static_cast<int>(nodes.size());
  const int lost = ranks - 1;
  const Boards boards(Fabric::of_nodes(nodes, 1, Route::Direct, Route::Message));
  std::barrier meeting(ranks);
  run_on_threads(ranks, [&](int rank) {
    const device::Guard leave(&meeting, [](auto* left) { left->arrive_and_drop(); });
    const auto membership = boards.join(rank);
    Board& board = membership->board;
    IdleNetwork network;
    const runtime::Watchdog watchdog(board, &network, nullptr);
    for (int round = 0; round < 100; ++round) {
      std::vector<int> expected(ranks);
      std::iota(expected.begin(), expected.end(), round);
      EXPECT_EQ(board.all_gather(round + rank, "count"), expected);
    }
    meeting.arrive_and_wait();
    if (rank != lost) {
      wait_for_lost_rank(board, lost, network);
      meeting.arrive_and_wait();
    }
  });
}

/// A rank whose queues work late, as a GPU's do. It has no watchdog, so a word that a test sets on
/// its board reaches other nodes only through the network.
class LateRank {
 public:
  LateRank(const Boards& boards, const LateNetwork& network, int rank, const Jitter& jitter)
      : context_(open_jittery_context(jitter)),
        queue_(context_->make_queue()),
        membership_(boards.join(rank)) {
    if (membership_->fabric.has(Route::Put)) {
      membership_->puts = network.puts(rank, board().released());
    } else {
      membership_->messages = transport::open_messenger(
          {.connect = [&] { return network.messenger(rank); }}, *context_,
          {.rank = rank,
           .released = board().released(),
           .broadcast = std::identity(),
           .await = [this](const auto& finished, auto ranks, auto purpose) {
             board().await_task(finished, ranks, purpose);
           }});
    }
    executor_.emplace(*context_, *membership_, load_posted_kernels(*context_), false);
  }

  Board& board() { return membership_->board; }
  void release() { std::atomic_ref(*board().released()).store(1); }

  /// Returns once the call has ended.
  Numbers::Shard attend(const Case& given, const Numbers& numbers, const plan::Plan& plan,
                        runtime::Pace pace = runtime::Pace::InStep) {
    Numbers::Shard video = numbers.video(*plain_, board().rank());
    const Numbers::Shard text = numbers.text(*plain_);
    runtime::Program program = executor_->compile(given.problem(), plan, *queue_);
    const device::Guard drained(&*executor_, [](auto* executor) { executor->drain(); });
    executor_->run(program, check_arguments(video.operands(), &text.operands(), {}, Device{}).call,
                   *queue_, pace);
    return video;
  }

  transport::PutNetwork& puts() { return *membership_->puts; }
  device::Queue& queue() { return *queue_; }

 private:
  std::unique_ptr<device::Context> plain_ = device::open_context(Device{});
  std::unique_ptr<device::Context> context_;
  std::unique_ptr<device::Queue> queue_;
  std::unique_ptr<runtime::Membership> membership_;
  std::optional<runtime::Executor> executor_;
};

/// Runs `body` on each of two nodes of two ranks, after a first call, with a function that makes
/// another and tells whether all of its output is NaN.
template <class Body>
void after_a_sound_call(Case given, Route between, const Body& body) {
  given.shape.type = ElementType::Float32;
  const Fabric fabric = cluster(2, 2, between, 1);
  const plan::Plan plan = proved_plan(given.problem(), fabric, planner::Strategy::Demand);
  const Numbers numbers(given, 0);
  const Boards boards(fabric);
  const LateNetwork network(fabric.ranks);
  std::barrier meeting(fabric.ranks);
  run_on_threads(fabric.ranks, [&](int rank) {
    LateRank late(boards, network, rank, {.seed = 1, .most_delay_microseconds = 50});
    const device::Guard leave(&meeting, [](auto* left) { left->arrive_and_drop(); });
    late.attend(given, numbers, plan).check();
    meeting.arrive_and_wait();
    body(late, network, meeting, [&] {
      const Numbers::Shard video = late.attend(given, numbers, plan);
      const Tensor& output = video.operands().output;
      return std::ranges::all_of(std::span(static_cast<const float*>(output.data),
                                           output.tokens() * output.heads() * output.channels()),
                                 [](float value) { return std::isnan(value); });
    });
    meeting.arrive_and_wait();
  });
}

/// Each rank's queries see the keys of one rank.
Case one_source_each(const std::array<int, 4>& sources) {
  Case given = Case::even(4, 8, 1, 8);
  given.query_block = given.key_block = 8;
  given.keep.resize(16);
  for (int rank = 0; rank < 4; ++rank) {
    given.keep[rank * 4 + sources[rank]] = 1;
  }
  given.mask = BlockMask::from_dense(given.keep, {1, 1, 4, 4}, 8, 8);
  return given;
}

TEST(Nodes, RowsThatAReleasedNodePutsSpoilTheCallAndFailTheGroup) {
  after_a_sound_call(one_source_each({0, 1, 0, 3}), Route::Put,
                     [](LateRank& late, const LateNetwork& network, auto&, const auto& spoils) {
                       const int rank = late.board().rank();
                       if (rank == 0) {
                         // A put that comes too early harms rank 3 as well, if it uses what rank 2
                         // computes.
                         EXPECT_EQ(network.warned_before_puts(0), (std::vector{2, 3}));
                         late.release();
                       }
                       const bool spoiled = spoils();
                       if (rank == 2) {
                         EXPECT_TRUE(spoiled);
                         EXPECT_PRED_FORMAT2(
                             ::testing::IsSubstring, "rows from a node that had given up a call",
                             message_of<GroupError>([&] { late.board().throw_if_failed(); }));
                       }
                     });
}

TEST(Nodes, AWarningSpoilsACallThatWaitsForNoFarRank) {
  after_a_sound_call(one_source_each({0, 1, 2, 3}), Route::Put,
                     [](LateRank& late, const LateNetwork&, auto& meeting, const auto& spoils) {
                       if (late.board().rank() == 0) {
                         late.release();
                         late.puts().warn(std::vector{2, 3}, late.queue());
                         late.queue().synchronize();
                       }
                       meeting.arrive_and_wait();
                       EXPECT_TRUE(spoils());
                     });
}

TEST(Nodes, AReleasedRankGivesItsMessengerNothing) {
  after_a_sound_call(one_source_each({0, 1, 0, 3}), Route::Message,
                     [](LateRank& late, const LateNetwork&, auto&, const auto& spoils) {
                       if (late.board().rank() == 0) {
                         late.release();
                         EXPECT_PRED_FORMAT2(::testing::IsSubstring, "the group has failed",
                                             message_of<GroupError>(spoils));
                       }
                     });
}

TEST(Nodes, AMessengerThatHoldsTheHostCarriesTheRowsOfLateQueues) {
  for (std::uint64_t seed = 0; seed < 6 && !HasFailure(); ++seed) {
    const Case given = Case::random(seed + 100, 40);
    const Fabric fabric = scattered_nodes(given.ranks(), seed, Route::Message);
    const runtime::Pace pace = seed < 4 ? runtime::Pace::Free : runtime::Pace::InStep;
    const Numbers numbers(given, seed);
    const Boards boards(fabric);
    const LateNetwork network(fabric.ranks);
    run_on_threads(fabric.ranks, [&](int rank) {
      LateRank late(boards, network, rank, {seed * 100 + rank, 50, seed % 2 == 0});
      for (const planner::Strategy strategy : kStrategies) {
        late.attend(given, numbers, proved_plan(given.problem(), fabric, strategy), pace).check();
      }
    });
    EXPECT_FALSE(HasFailure()) << "seed " << seed;
  }
}

TEST(Nodes, NcclNeedsRoomForTheRanksThatShareADevShm) {
  constexpr std::uint64_t kContainerBytes = 64 << 20;
  std::vector<runtime::Introduction> all = {{.machine = 1, .shm = {7, kContainerBytes}},
                                            {.machine = 2, .shm = {7, kContainerBytes}},
                                            {.machine = 2, .shm = {8, kContainerBytes}}};
  EXPECT_EQ(runtime::find_nccl_shortage(all, 23102), "");
  EXPECT_EQ(runtime::find_nccl_shortage(all, 23203),
            "where rank 0 runs, NCCL needs 70 MiB of /dev/shm for 1 rank, and 64 MiB are free; "
            "enlarge it, as with docker run --shm-size=1g");
  all.push_back(all.back());
  EXPECT_EQ(runtime::find_nccl_shortage(all, 23102),
            "where rank 2 runs, NCCL needs 66 MiB of /dev/shm for 2 ranks, and 64 MiB are free; "
            "enlarge it, as with docker run --shm-size=1g");
}

}  // namespace
}  // namespace seqweave::testing
