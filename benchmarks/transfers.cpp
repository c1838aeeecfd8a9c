// What transfers and attention cost each other, on one GPU.
//
//   transfers_benchmark FILE
//
// FILE is FastVideo's assets/mask_strategy_hunyuan.json. Attention is the flagship layer on all
// multiprocessors. The runtime's traffic is that of the layer's placed `demand` plan for 4 ranks.

#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <map>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/threads.hpp"
#include "benchmarks/copy_kernel.hpp"
#include "cli/windows_file.hpp"
#include "device/cuda/queue.hpp"
#include "planner/planner.hpp"
#include "runtime/executor.hpp"
#include "seqweave/attention.hpp"

namespace seqweave::benchmarks {
namespace {

using device::cuda::check;
using device::cuda::stream_of;
using Clock = std::chrono::steady_clock;

constexpr Device kGpu = {DeviceKind::Cuda, 0};
constexpr int kRanks = 4;
constexpr std::int64_t kTokens = 115'200;
constexpr Shape kShape = {.heads = 24, .head_dim = 128};
constexpr std::int64_t kRowBytes = 256;
constexpr std::array kInputs = {plan::Space::Query, plan::Space::Key, plan::Space::Value};

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

void number_rows(std::byte* first, std::int64_t stride_bytes, std::span<const int> numbers) {
  check(cudaMemcpy2D(first, stride_bytes, numbers.data(), sizeof(int), sizeof(int), numbers.size(),
                     cudaMemcpyDefault),
        "numbering rows");
}

/// A plan's transfers with their signals, run by the executors of its ranks. Its kernels are left
/// out.
class Traffic {
 public:
  Traffic(device::Context& context, const BlockMask& mask) : context_(context) {
    const std::optional masks = mask;
    const Placement placement = place(std::span(&masks, 1), kRanks);
    std::vector<Holding> holdings(kRanks);
    for (int rank = 0; rank < kRanks; ++rank) {
      holdings[rank].tokens = std::ssize(placement.indices(rank));
    }
    const Problem problem(kShape, holdings, mask, placement);
    const Fabric fabric = Fabric::uniform(kRanks, 32, Route::Staged);
    plan_ = planner::make_plan(problem, fabric, {planner::Strategy::Demand}).plan;
    const device::Memory board =
        transport::make_host_transport(context)->allocate(runtime::Board::bytes(kRanks)).memory;
    for (int rank = 0; rank < kRanks; ++rank) {
      Member& member = members_[rank];
      member.membership.emplace(runtime::Board(board, rank, std::vector(kRanks, getpid()), {}),
                                fabric);
      member.executor.emplace(context, *member.membership, runtime::Kernels::load("auto", context),
                              false);
      member.queue = context.make_queue();
      for (const plan::Space space : kInputs) {
        const std::int64_t tokens = holdings[rank].tokens;
        member.inputs.push_back(context.allocate(tokens * kShape.heads * kRowBytes));
        member.call[space] = Tensor::packed(member.inputs.back().get(), kShape.type, kGpu,
                                            {1, tokens, kShape.heads, kShape.head_dim});
      }
      member.program = member.executor->compile(problem, plan_, *member.queue);
      for (runtime::Instruction& instruction : member.program.instructions) {
        if (instruction.lane == plan::Lane::Compute) {
          instruction.work = std::vector<runtime::Transfer>();
        } else if (instruction.lane == plan::Lane::Receive) {
          member.last_receive = std::max(member.last_receive, instruction.sequence);
        }
      }
    }
  }

  std::int64_t bytes() const { return plan::bytes_moved(plan_); }

  /// Returns when the last transfer has ended.
  void run() {
    ++calls_;
    run_on_threads(kRanks, [&](int rank) {
      const device::Guard active = context_.activate();
      Member& member = members_[rank];
      member.executor->run(member.program, member.call, *member.queue);
      member.membership->board.await_reached(
          {rank, static_cast<int>(plan::Lane::Receive),
           calls_ * runtime::kSignalsPerCall + member.last_receive},
          "move its rows");
    });
  }

  /// Numbers all rows, runs, and compares with the plan's copies done one by one.
  void check_rows() {
    run();
    check(cudaDeviceSynchronize(), "running the transfers");
    std::map<plan::Address, std::vector<int>> model;
    int next = 0;
    for (int rank = 0; rank < kRanks; ++rank) {
      auto& arena = model[{rank, plan::Space::Arena, 0}];
      arena.resize(plan_.footprints[rank].arena_bytes / kRowBytes);
      std::ranges::generate(arena, [&] { return ++next; });
      model[{rank, plan::Space::Staging, 0}].resize(plan_.footprints[rank].staging_bytes /
                                                    kRowBytes);
      number_rows(arena_of(rank), kRowBytes, arena);
      for (const plan::Space space : kInputs) {
        const Tensor& tensor = members_[rank].call[space];
        auto& rows = model[{rank, space, 0}];
        rows.resize(tensor.tokens() * tensor.heads());
        std::ranges::generate(rows, [&] { return ++next; });
        for (std::int64_t head = 0; head < tensor.heads(); ++head) {
          number_rows(static_cast<std::byte*>(tensor.data) + head * kRowBytes,
                      tensor.heads() * kRowBytes,
                      std::span(rows).subspan(head * tensor.tokens(), tensor.tokens()));
        }
      }
    }
    check(cudaDeviceSynchronize(), "numbering rows");
    run();
    const auto row = [&](plan::Address address) {
      return model[{address.rank(), address.space(), 0}].begin() +
             address.offset_bytes() / kRowBytes;
    };
    for (const plan::Operation& operation : plan_.operations) {
      if (operation.lane != plan::Lane::Compute) {
        for (const plan::CopyRun& copy : std::get<plan::Copy>(operation.action).runs) {
          std::copy_n(row(copy.from), copy.rows, row(copy.to));
        }
      }
    }
    for (int rank = 0; rank < kRanks; ++rank) {
      const std::vector<int>& expected = model[{rank, plan::Space::Arena, 0}];
      std::vector<int> found(expected.size());
      check(cudaMemcpy2D(found.data(), sizeof(int), arena_of(rank), kRowBytes, sizeof(int),
                         found.size(), cudaMemcpyDefault),
            "reading rows");
      if (found != expected) {
        fail<Error>("rank {} got the wrong rows", rank);
      }
    }
  }

 private:
  struct Member {
    std::optional<runtime::Membership> membership;
    std::unique_ptr<device::Queue> queue;
    std::vector<device::Memory> inputs;
    runtime::Call call;
    runtime::Program program;
    std::optional<runtime::Executor> executor;
    std::uint64_t last_receive = 0;
  };

  std::byte* arena_of(int rank) const { return members_[rank].executor->workspace().arena(); }

  device::Context& context_;
  plan::Plan plan_;
  std::array<Member, kRanks> members_;
  std::uint64_t calls_ = 0;
};

class Attention {
 public:
  Attention(device::Context& context, const BlockMask& mask)
      : memory_(context.allocate(4 * kBytes)), queue_(context.make_queue()) {
    launch_fill(memory_.get(), 4 * kBytes);
    check(cudaDeviceSynchronize(), "filling the tensors");
    const auto tensor = [&](int index) {
      return Tensor::packed(memory_.get() + index * kBytes, kShape.type, kGpu,
                            {1, kTokens, kShape.heads, kShape.head_dim});
    };
    operands_ = {tensor(0), tensor(1), tensor(2), tensor(3)};
    options_ = {.mask = mask, .stream = queue_->stream()};
    check(cudaEventCreate(&start_), "creating an event");
    check(cudaEventCreate(&end_), "creating an event");
  }

  /// Enough layers to outlast any transfer here. Only the first is timed: it is never alone.
  void start() {
    check(cudaEventRecord(start_, stream_of(*queue_)), "recording an event");
    attention(operands_, options_);
    check(cudaEventRecord(end_, stream_of(*queue_)), "recording an event");
    attention(operands_, options_);
    attention(operands_, options_);
  }

  double finish() {
    check(cudaDeviceSynchronize(), "attending");
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start_, end_), "reading events");
    return milliseconds;
  }

 private:
  static constexpr std::int64_t kBytes = kTokens * kShape.heads * kRowBytes;

  device::Memory memory_;
  std::unique_ptr<device::Queue> queue_;
  Operands operands_;
  AttentionOptions options_;
  cudaEvent_t start_ = nullptr;
  cudaEvent_t end_ = nullptr;
};

struct Mover {
  const char* name;
  bool beside_attention;
  std::int64_t bytes;
  std::function<void()> before;  ///< Enqueued ahead of attention.
  std::function<void()> move;    ///< Returns when the bytes have arrived.
  std::vector<double> rates;
  std::vector<double> attention_times;
};

void compare(const std::string& windows) {
  const auto context = device::open_context(kGpu);
  const device::Guard active = context->activate();
  const BlockMask mask = masks::sliding_tile({30, 48, 80}, {6, 8, 8},
                                             cli::read_windows(windows, 30, 30, kShape.heads));
  Traffic traffic(*context, mask);
  traffic.check_rows();
  Attention attention(*context, mask);

  constexpr std::size_t kChunk = std::size_t{64} << 20U;
  const int passes = static_cast<int>(traffic.bytes() / kChunk);
  const auto chunk_bytes = static_cast<std::int64_t>(passes * kChunk);
  const device::Memory device = context->allocate(2 * kChunk);
  const device::Memory host = transport::make_host_transport(*context)->allocate(2 * kChunk).memory;
  const auto up = context->make_queue();
  const auto down = context->make_queue();
  const auto plain = [&] {
    const std::array<device::ByteCopy, 2> copies = {
        {{host.get(), device.get(), kChunk}, {device.get() + kChunk, host.get() + kChunk, kChunk}}};
    for (int pass = 0; pass < passes; ++pass) {
      up->copy(std::span(copies).first(1));
      down->copy(std::span(copies).last(1));
    }
    down->synchronize();
    up->synchronize();
  };
  const auto nothing = [] {};
  // A kernel that came after attention would get no multiprocessor until attention had ended.
  const auto copy_kernel = [&] {
    launch_copy_kernel(device.get(), host.get(), kChunk, passes, stream_of(*up));
  };
  std::vector<Mover> movers = {
      {"Attention alone", true, 0, nothing, nothing},
      {"Plain large two-way copies alone", false, chunk_bytes, nothing, plain},
      {"The runtime alone", false, traffic.bytes(), nothing, [&] { traffic.run(); }},
      {"Plain copies beside attention", true, chunk_bytes, nothing, plain},
      {"The runtime beside attention", true, traffic.bytes(), nothing, [&] { traffic.run(); }},
      {"A copy kernel beside attention", true, chunk_bytes, copy_kernel,
       [&] { up->synchronize(); }}};
  for (int round = 0; round < 7; ++round) {
    for (Mover& mover : movers) {
      // Each measurement starts from the clock that attention sustains.
      attention.start();
      attention.finish();
      mover.before();
      if (mover.beside_attention) {
        attention.start();
      }
      const Clock::time_point start = Clock::now();
      mover.move();
      mover.rates.push_back(static_cast<double>(mover.bytes) / milliseconds_since(start) / 1e6);
      mover.attention_times.push_back(attention.finish());
    }
  }

  fmt::print("{}; {:.2f} GB\n\n", context->properties().name,
             static_cast<double>(traffic.bytes()) / 1e9);
  fmt::print(
      "| | GB/s to the GPU | Of plain copies | Attention, ms | Slower by "
      "|\n|---|---|---|---|---|\n");
  for (const Mover& mover : movers) {
    const double rate = median(mover.rates);
    const double time = median(mover.attention_times);
    fmt::print("| {} | {} | {} |\n", mover.name,
               mover.bytes > 0
                   ? fmt::format("{:.1f} | {:.0f}%", rate, 100 * rate / median(movers[1].rates))
                   : "|",
               mover.beside_attention
                   ? fmt::format("{:.1f} | {:.1f}%", time,
                                 100 * (time / median(movers[0].attention_times) - 1))
                   : "|");
  }
}

}  // namespace
}  // namespace seqweave::benchmarks

int main(int count, char** arguments) {
  if (count != 2) {
    fmt::print(stderr, "usage: transfers_benchmark mask_strategy_hunyuan.json\n");
    return 2;
  }
  // Four ranks have more streams than the default 8 hardware queues.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  try {
    seqweave::benchmarks::compare(arguments[1]);
  } catch (const seqweave::Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
