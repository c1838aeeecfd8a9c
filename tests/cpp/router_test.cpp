// Routers of ranks whose queues run late, on routes that the CPU does not have.

#include <gtest/gtest.h>

#include <atomic>

#include "api/arguments.hpp"
#include "base/arithmetic.hpp"
#include "base/threads.hpp"
#include "engine_support/jitter.hpp"
#include "engine_support/late_network.hpp"
#include "engine_support/numbers.hpp"

namespace seqweave::testing {
namespace {

struct PostedNeeds final : kernels::PredictionKernels {
  explicit PostedNeeds(device::Context& context)
      : inner(kernels::make_prediction_kernels(context)) {}

  std::unique_ptr<kernels::RowLaunch> prepare_pool(const std::vector<kernels::PoolRun>& runs,
                                                   int valid_tensor,
                                                   device::Tables& tables) const override {
    return inner->prepare_pool(runs, valid_tensor, tables);
  }

  std::unique_ptr<kernels::RowLaunch> prepare_choice(const kernels::ChoiceWork& work,
                                                     device::Tables& tables) const override {
    return inner->prepare_choice(work, tables);
  }

  void find_needs(const Tensor& keep, std::uint8_t* needs, device::Queue& queue) const override {
    post(queue, [this, keep, needs, &queue] { inner->find_needs(keep, needs, queue); });
  }

  std::unique_ptr<kernels::PredictionKernels> inner;
};

/// A rank's rows of the case's mask, as [batch][query block][head][key block].
Tensor mask_rows(const Case& given, const Shard& shard, std::vector<std::uint8_t>& storage) {
  const std::int64_t columns = ceil_div(given.tokens(), given.key_block);
  for (std::int64_t batch = 0; batch < given.shape.batch; ++batch) {
    for (const BlockRange blocks : shard.query_blocks.ranges()) {
      for (std::int64_t block = blocks.begin; block < blocks.end; ++block) {
        for (std::int64_t index = 0; index < given.shape.heads * columns; ++index) {
          storage.push_back(given.keeps(batch * given.shape.heads + index / columns,
                                        block * given.query_block,
                                        index % columns * given.key_block));
        }
      }
    }
  }
  return Tensor::packed(storage.data(), ElementType::Bool, {},
                        {given.shape.batch, shard.query_blocks.size(), given.shape.heads, columns});
}

/// Gated and ordinary calls, all enqueued while each rank's queue is held before the first.
void run_ahead_of_the_queues(const Case& given, const Fabric& fabric, std::uint64_t seed) {
  constexpr std::array kGated = {true, false, true, true, false, true};
  const std::array numbers = {Numbers(given, seed), Numbers(given, seed + 1)};
  const std::array problems = {given.problem(), given.dynamic_problem()};
  const std::array plans = {proved_plan(problems[0], fabric, planner::Strategy::Demand),
                            proved_plan(problems[1], fabric, planner::Strategy::Demand)};
  const auto plain = device::open_context(Device{});
  const transport::SharedBuffer board = make_shared_board(given.ranks());
  const LateNetwork network(given.ranks());
  run_on_threads(given.ranks(), [&](int rank) {
    const auto context = open_jittery_context({seed * 1000 + rank * 10, 200, seed % 3 == 0});
    const auto queue = context->make_queue();
    runtime::Membership membership = {
        .board = seat(board.memory, rank, given.ranks()),
        .fabric = fabric,
        .allows_router = true,
        .board_handle = board.handle,
        .messages = fabric.has(Route::Message) ? network.messages(rank) : nullptr};
    runtime::Kernels kernels = load_posted_kernels(*context);
    kernels.prediction = std::make_unique<PostedNeeds>(*context);
    std::vector<std::uint8_t> storage;
    const Tensor rows = mask_rows(given, problems[1].shard(rank), storage);
    std::vector<runtime::Program> programs;
    std::vector<std::pair<Numbers::Shard, Numbers::Shard>> calls;
    calls.reserve(plans.size() + kGated.size());
    std::atomic<bool> held = true;
    runtime::Executor executor(*context, membership, std::move(kernels), false);
    const auto run = [&](bool gated) {
      const Numbers& inputs = numbers[calls.size() % 2];
      const auto& [video, text] =
          calls.emplace_back(inputs.video(*plain, rank), inputs.text(*plain));
      Arguments arguments = check_arguments(video.operands(), &text.operands(), {}, Device{});
      arguments.call[plan::Space::MaskRows] = gated ? rows : Tensor();
      executor.run(programs[gated], arguments.call, *queue);
    };
    // A workspace that grows does wait for the queues.
    programs.reserve(plans.size());
    for (const bool gated : {false, true}) {
      programs.push_back(executor.compile(problems[gated], plans[gated], *queue));
      run(gated);
    }
    const auto bytes = executor.bytes_moved();
    membership.board.barrier("count its bytes");
    post(*queue, [&] { spin_until([&] { return !held; }); });
    for (const bool gated : kGated) {
      run(gated);
      if (!gated) {
        // A model asks after its last layer, and must not wait for the device there.
        const plan::Load load = loads(plans[0])[rank];
        EXPECT_EQ(executor.bytes_moved(), std::pair(load.bytes_sent, load.bytes_received));
        membership.board.barrier("count its bytes");
      }
    }
    held = false;
    EXPECT_EQ(executor.bytes_moved(), bytes);
    executor.drain();
    for (auto& [video, text] : calls) {
      video.check();
      text.check();
    }
  });
}

TEST(Router, LetsRanksRunCallsAheadOfTheirQueues) {
  int cases = 0;
  for (std::uint64_t seed = 200; cases < 6 && !HasFailure(); ++seed) {
    const Case given = Case::random(seed, 60);
    if (given.mask && given.ranks() > 1) {
      const Fabric fabric = cases++ % 2 == 0 ? mixed_fabric(given.ranks(), seed)
                                             : scattered_nodes(given.ranks(), seed, Route::Message);
      run_ahead_of_the_queues(given, fabric, seed);
      run_ahead_of_the_queues(given, with_routers(fabric), seed);
      EXPECT_FALSE(HasFailure()) << "seed " << seed;
    }
  }
}

}  // namespace
}  // namespace seqweave::testing
