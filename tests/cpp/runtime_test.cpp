// The runtime below the public interface, on routes and faults that the CPU does not have.

#include <gtest/gtest.h>

#include <atomic>
#include <barrier>
#include <cstring>
#include <map>
#include <thread>

#include "api/arguments.hpp"
#include "base/threads.hpp"
#include "engine_support/jitter.hpp"
#include "engine_support/late_network.hpp"
#include "engine_support/numbers.hpp"
#include "idle_queue.hpp"
#include "runtime/peer_check.hpp"
#include "verify/verify.hpp"

namespace seqweave::testing {
namespace {

using namespace std::chrono_literals;
using runtime::Board;

/// Every strategy in turn, twice, with other inputs each time and nothing between the calls.
void run_with_jitter(const Case& given, const Fabric& fabric, std::uint64_t seed) {
  const std::array numbers = {Numbers(given, seed), Numbers(given, seed + 1)};
  const Problem problem = given.problem();
  std::vector<plan::Plan> plans;
  plans.reserve(kStrategies.size());
  for (const planner::Strategy strategy : kStrategies) {
    plans.push_back(proved_plan(problem, fabric, strategy));
  }
  const transport::SharedBuffer board = make_shared_board(given.ranks());
  const LateNetwork network(given.ranks());
  // Each rank has hardware queues of its own here, as a process does.
  const runtime::Pace pace = seed / 4 % 2 == 0 ? runtime::Pace::InStep : runtime::Pace::Free;
  const bool has_network = fabric.has(Route::Message) || fabric.has(Route::Put);
  const auto events = seed % 2 == 1 && !has_network && !fabric.has_routers
                          ? std::make_shared<runtime::TransferEvents>(given.ranks())
                          : nullptr;
  run_on_threads(given.ranks(), [&](int rank) {
    const bool slow = rank == static_cast<int>(seed % given.ranks());
    const auto context =
        open_jittery_context({seed * 1000 + rank * 10, slow ? 600 : 50, seed % 4 == 3});
    const auto plain = device::open_context(Device{});
    const auto queue = context->make_queue();
    runtime::Membership membership = {.board = seat(board.memory, rank, given.ranks()),
                                      .fabric = fabric,
                                      .allows_router = fabric.has_routers,
                                      .board_handle = board.handle};
    membership.messages = fabric.has(Route::Message) ? network.messages(rank) : nullptr;
    membership.puts = fabric.has(Route::Put) ? network.puts(rank) : nullptr;
    membership.events = events;
    std::vector<runtime::Program> programs;
    std::vector<std::pair<Numbers::Shard, Numbers::Shard>> calls;
    calls.reserve(2 * plans.size());
    runtime::Executor executor(*context, membership, load_posted_kernels(*context), false);
    programs.reserve(plans.size());
    for (const plan::Plan& plan : plans) {
      programs.push_back(executor.compile(problem, plan, *queue));
    }
    for (std::size_t call = 0; call < 2 * plans.size(); ++call) {
      const Numbers& inputs = numbers[call % 2];
      const auto& [video, text] =
          calls.emplace_back(inputs.video(*plain, rank), inputs.text(*plain));
      executor.run(programs[call % plans.size()],
                   check_arguments(video.operands(), &text.operands(), {}, Device{}).call, *queue,
                   pace);
      const plan::Load load = loads(plans[call % plans.size()])[rank];
      EXPECT_EQ(executor.bytes_moved(), std::pair(load.bytes_sent, load.bytes_received));
      membership.board.barrier("count its bytes");
    }
    executor.drain();
    for (auto& [video, text] : calls) {
      video.check();
      text.check();
    }
  });
}

TEST(Executor, IsRightHoweverLateItsQueuesAndNetworksAre) {
  for (std::uint64_t seed = 100; seed < 124 && !HasFailure(); ++seed) {
    const Case given = Case::random(seed, 60);
    const Route between = seed % 3 == 1 ? Route::Put : Route::Message;
    run_with_jitter(given,
                    seed % 3 == 0 ? mixed_fabric(given.ranks(), seed)
                                  : scattered_nodes(given.ranks(), seed, between),
                    seed);
    EXPECT_FALSE(HasFailure()) << "seed " << seed;
  }
}

TEST(Executor, IsRightWhenRoutersIssueAllCopies) {
  for (std::uint64_t seed = 130; seed < 138 && !HasFailure(); ++seed) {
    const Case given = Case::random(seed, 60);
    run_with_jitter(
        given,
        with_routers(seed % 2 == 0 ? mixed_fabric(given.ranks(), seed)
                                   : scattered_nodes(given.ranks(), seed, Route::Message)),
        seed);
    EXPECT_FALSE(HasFailure()) << "seed " << seed;
  }
}

TEST(Executor, UploadsLongRunsFromTheCallersTensorsUnlessRoutersDo) {
  Case given = Case::even(2, 2100, 2, 128);
  given.shape.type = ElementType::Float32;
  given.holdings[1].padded = true;
  given.draw_mask(1, 0.005, 16, 16);
  const Fabric fabric = Fabric::uniform(2, 1, Route::Staged);
  plan::Plan plan = proved_plan(given.problem(), fabric, planner::Strategy::Ulysses);
  EXPECT_TRUE(std::ranges::any_of(plan.operations, [](const plan::Operation& operation) {
    return operation.lane == plan::Lane::Send &&
           reads_tensors(std::get<plan::Copy>(operation.action));
  }));
  run_with_jitter(given, fabric, 0);

  plan.fabric = with_routers(fabric);
  EXPECT_THROW(verify::verify(given.problem(), plan), verify::PlanError);
  run_with_jitter(given, plan.fabric, 0);
}

TEST(Executor, DownloadsSeriesOfBlocksThatEarlierWavesStaged) {
  constexpr std::int64_t kBlock = 16;
  constexpr std::int64_t kBlocksEach = 48;
  constexpr std::int64_t kBlocks = 3 * kBlocksEach;
  Case given = Case::even(3, kBlocksEach * kBlock, 6, 8);
  given.query_block = given.key_block = kBlock;
  // Of a rank's blocks, the rank before it wants every second, and the one after it every third.
  given.keep.resize(given.shape.planes() * kBlocks * kBlocks);
  for (std::int64_t row = 0; row < given.shape.planes() * kBlocks; ++row) {
    given.keep[row * kBlocks + (row + kBlocksEach) % kBlocks / 2 * 2] = 1;
    given.keep[row * kBlocks + (row + 2 * kBlocksEach) % kBlocks / 3 * 3] = 1;
  }
  given.mask = BlockMask::from_dense(given.keep, {1, 6, kBlocks, kBlocks}, kBlock, kBlock);
  const Fabric fabric = Fabric::uniform(3, 1, Route::Staged);
  const auto context = device::open_context(Device{});
  const runtime::Program program = runtime::compile(
      given.problem(), proved_plan(given.problem(), fabric, planner::Strategy::Demand), 0, *context,
      runtime::Kernels::load("cpu", *context), 1);
  EXPECT_FALSE(std::ranges::all_of(program.instructions, &std::vector<runtime::Series>::empty,
                                   &runtime::Instruction::series));
  run_with_jitter(given, fabric, 0);
  run_with_jitter(given, with_routers(fabric), 0);
}

/// How many downloads rank 0 can finish while rank 1 begins none.
int downloads_ahead(const plan::Plan& plan) {
  std::vector<bool> held;
  std::map<std::pair<int, plan::Lane>, bool> lane_held = {{{1, plan::Lane::Receive}, true}};
  int finished = 0;
  for (const plan::Operation& operation : plan.operations) {
    bool& waits = lane_held[{operation.rank, operation.lane}];
    waits = waits || std::ranges::any_of(operation.after, [&](auto one) { return held.at(one); });
    held.push_back(waits);
    finished += !waits && operation.rank == 0 && operation.lane == plan::Lane::Receive ? 1 : 0;
  }
  return finished;
}

TEST(TransferEvents, KeepOneRanksDownloadsFromRunningAheadOfTheNext) {
  const Problem problem = Case::even(8, 14400, 24, 128).problem();
  const plan::Plan plan = planner::make_plan(problem, Fabric::uniform(8, 16, Route::Staged),
                                             {planner::Strategy::Ulysses})
                              .plan;
  EXPECT_GT(downloads_ahead(plan), 8);
  EXPECT_EQ(downloads_ahead(runtime::with_downloads_in_turn(plan)), 1);
}

TEST(Board, AnotherRankPassesOnAFailureWhoseWriterIsCutOff) {
  for (const bool reports_too : {false, true}) {
    const device::Memory memory = make_board_memory(3);
    Board far = seat(make_board_memory(3), 2, 3);
    Board connected = seat(memory, 0, 3);
    connected.forward_to([&](const runtime::Notice& notice) { far.deliver(0, notice); });
    if (reports_too) {
      connected.mark_released();
    }
    seat(memory, 1, 3).report_failure("the first cause");
    reports_too ? connected.report_failure("a later one") : connected.mark_released();
    EXPECT_PRED_FORMAT2(::testing::IsSubstring, "the first cause",
                        message_of<GroupError>([&] { far.throw_if_failed(); }));
  }
}

TEST(Board, RanksThatFailAtOnceEachPassOnACause) {
  constexpr int kRounds = 2000;
  // So many boards in shared memory would use up the file descriptors.
  const auto host = device::open_context(Device{});
  std::vector<device::Memory> memories(kRounds);
  for (device::Memory& memory : memories) {
    memory = host->allocate(Board::bytes(2));
    std::memset(memory.get(), 0, Board::bytes(2));
  }
  const std::string cause(1000, 'x');
  std::atomic<int> arrivals = 0;
  run_on_threads(2, [&](int rank) {
    int causes = 0;
    for (int round = 0; round < kRounds; ++round) {
      Board board = seat(memories[round], rank, 2);
      board.forward_to(
          [&](const runtime::Notice& notice) { causes += notice.bytes == cause.size() ? 1 : 0; });
      // A barrier would wake one rank long after the other.
      ++arrivals;
      while (arrivals < 2 * (round + 1)) {
        std::this_thread::yield();
      }
      board.report_failure(cause);
    }
    EXPECT_EQ(causes, kRounds);
  });
}

class BrokenNetwork final : public transport::MessageNetwork {
 public:
  std::string name() const override { return "broken"; }
  int processors() const override { return 0; }
  void abandon() override {}
  void exchange(const std::vector<Message>& /*sends*/, const std::vector<Message>& /*receives*/,
                std::uint64_t /*serial*/, device::Queue& /*queue*/) override {
    throw DeviceError("the cable is cut");
  }
};

TEST(Executor, TellsOtherNodesWhyItGivesUpACallBeforeItReleasesThem) {
  const Case given = Case::even(2, 64, 2, 16);
  const Fabric fabric = Fabric::of_nodes({0, 1}, 1, Route::Direct, Route::Message);
  const Problem problem = given.problem();
  const plan::Plan plan = proved_plan(problem, fabric, planner::Strategy::Ulysses);
  const Numbers numbers(given, 0);
  const device::Memory board = make_board_memory(2);
  std::barrier both(2);
  run_on_threads(2, [&](int rank) {
    const auto context = device::open_context(Device{});
    const auto queue = context->make_queue();
    std::vector<runtime::Notice> told;
    runtime::Membership membership = {seat(board, rank, 2), fabric};
    membership.messages = std::make_unique<BrokenNetwork>();
    membership.board.forward_to([&](const runtime::Notice& notice) {
      if (notice.kind != runtime::Notice::Kind::Mail) {
        told.push_back(notice);
      }
    });
    runtime::Executor executor(*context, membership, runtime::Kernels::load("auto", *context),
                               false);
    runtime::Program program = executor.compile(problem, plan, *queue);
    const Numbers::Shard video = numbers.video(*context, rank);
    const runtime::Call call = check_arguments(video.operands(), nullptr, {}, Device{}).call;
    EXPECT_THROW(executor.run(program, call, *queue), Error);
    both.arrive_and_wait();
    ASSERT_FALSE(told.empty());
    EXPECT_EQ(told.front().kind, runtime::Notice::Kind::Failure);
    EXPECT_PRED_FORMAT2(::testing::IsSubstring, "raised: the cable is cut",
                        reinterpret_cast<const char*>(told.front().payload.data()));
  });
}

/// Copies through a function of the test's.
class FaultyQueue final : public device::IdleQueue {
 public:
  explicit FaultyQueue(std::function<void(const device::ByteCopy&)> copy)
      : copy_(std::move(copy)) {}

  void copy(std::span<const device::ByteCopy> copies) override { copy_(copies.front()); }

 private:
  std::function<void(const device::ByteCopy&)> copy_;
};

/// The fabric of three ranks after the check. Rank 1's peer copies go through `faulty`.
Fabric checked_fabric(const std::function<void(const device::ByteCopy&)>& faulty, bool may_stage) {
  const device::Memory memory = make_board_memory(3);
  std::vector fabrics(3, Fabric::uniform(3, 1, Route::Direct));
  run_on_threads(3, [&](int rank) {
    const auto context = device::open_context(Device{});
    Board board = seat(memory, rank, 3);
    // A good link repeats a copy at no cost, so that no busy machine can make it look slow.
    FaultyQueue good([last = static_cast<std::byte*>(nullptr)](const auto& copy) mutable {
      std::memcpy(copy.to, copy.from, std::exchange(last, copy.to) == copy.to ? 0 : copy.bytes);
    });
    FaultyQueue bad(faulty);
    runtime::check_peer_copies(board, fabrics[rank], *context,
                               *transport::make_host_transport(*context), rank == 1 ? bad : good,
                               may_stage);
  });
  EXPECT_EQ(fabrics[0].routes, fabrics[1].routes);
  EXPECT_EQ(fabrics[0].routes, fabrics[2].routes);
  return fabrics[0];
}

void deliver_zeros(const device::ByteCopy& copy) { std::memset(copy.to, 0, copy.bytes); }

void crawl(const device::ByteCopy& copy) {
  const auto start = std::chrono::steady_clock::now();
  std::memcpy(copy.to, copy.from, copy.bytes);
  // Under a sanitizer, the plain copies that this one must lose to are slow as well.
  std::this_thread::sleep_for(60ms + 4 * (std::chrono::steady_clock::now() - start));
}

TEST(PeerCheck, StagesThePairsWhoseCopiesAreWrongOrSlowAndSaysSo) {
  Fabric expected = Fabric::uniform(3, 1, Route::Direct);
  expected.routes[1 * 3 + 0] = expected.routes[1 * 3 + 2] = Route::Staged;
  for (const auto& [copy, words] :
       {std::pair(&deliver_zeros, "rank 1 to rank 2 deliver wrong data"),
        std::pair(&crawl, "rank 1 to rank 0 are slower than staging")}) {
    ::testing::internal::CaptureStderr();
    EXPECT_EQ(checked_fabric(copy, true).routes, expected.routes);
    EXPECT_PRED_FORMAT2(::testing::IsSubstring, words, ::testing::internal::GetCapturedStderr());
  }
}

TEST(PeerCheck, RefusesWrongCopiesThatTheCallerAskedFor) {
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, "transport is 'ipc', but peer copies from rank 1",
                      message_of<DeviceError>([] { checked_fabric(deliver_zeros, false); }));
  EXPECT_FALSE(checked_fabric(crawl, false).has(Route::Staged));
}

}  // namespace
}  // namespace seqweave::testing
