// What transfers and attention cost each other, on one GPU.
//
//   transfers_benchmark FILE
//
// FILE is FastVideo's assets/mask_strategy_hunyuan.json. Attention is the flagship layer on all
// multiprocessors. The runtime's traffic is that of the layer's placed plans: `demand` for 4 ranks,
// and `hybrid` for 8.

#include <fmt/format.h>

#include <chrono>
#include <cstdlib>
#include <random>

#include "base/arithmetic.hpp"
#include "benchmarks/copy_kernel.hpp"
#include "benchmarks/traffic.hpp"
#include "cli/windows_file.hpp"
#include "device/cuda/queue.hpp"
#include "seqweave/attention.hpp"
#include "seqweave/error.hpp"

namespace seqweave::benchmarks {
namespace {

using device::cuda::check;
using device::cuda::stream_of;
using Clock = std::chrono::steady_clock;

constexpr std::int64_t kTokens = 115'200;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

class Attention {
 public:
  Attention(device::Context& context, const BlockMask& mask)
      : memory_(context.allocate(4 * kBytes)), queue_(context.make_queue()) {
    launch_fill(memory_.get(), 4 * kBytes);
    check(cudaDeviceSynchronize(), "filling the tensors");
    const auto tensor = [&](int index) {
      return Tensor::packed(memory_.get() + index * kBytes, kFlagship.type, kGpu,
                            {1, kTokens, kFlagship.heads, kFlagship.head_dim});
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
  static constexpr std::int64_t kBytes = kTokens * kFlagship.heads * kRowBytes;

  device::Memory memory_;
  std::unique_ptr<device::Queue> queue_;
  Operands operands_;
  AttentionOptions options_;
  cudaEvent_t start_ = nullptr;
  cudaEvent_t end_ = nullptr;
};

/// As many bytes each way as a plan moves, in a few large pieces that wait for nothing.
class LargeCopies {
 public:
  LargeCopies(device::Context& context, const Traffic& traffic)
      : up_queue_(context.make_queue()), down_queue_(context.make_queue()) {
    const std::size_t up_bytes = traffic.up_bytes() / (kPieces * kRowBytes) * kRowBytes;
    const std::size_t down_bytes = traffic.down_bytes() / (kPieces * kRowBytes) * kRowBytes;
    device_ = context.allocate(up_bytes + down_bytes);
    host_ = transport::make_host_transport(context)->allocate(up_bytes + down_bytes).memory;
    up_ = {host_.get(), device_.get(), up_bytes};
    down_ = {device_.get() + up_bytes, host_.get() + up_bytes, down_bytes};
  }

  void start_on_copy_engines() {
    for (int piece = 0; piece < kPieces; ++piece) {
      up_queue_->copy(std::span(&up_, 1));
      down_queue_->copy(std::span(&down_, 1));
    }
  }

  void start_in_kernel() { launch_copy_kernel(up_, down_, kPieces, stream_of(*up_queue_)); }

  void finish() {
    down_queue_->synchronize();
    up_queue_->synchronize();
  }

 private:
  static constexpr int kPieces = 32;

  device::Memory device_;
  device::Memory host_;
  device::ByteCopy up_{};
  device::ByteCopy down_{};
  std::unique_ptr<device::Queue> up_queue_;
  std::unique_ptr<device::Queue> down_queue_;
};

struct Trial {
  const char* name;
  std::function<void()> move;    ///< Returns when the bytes have arrived.
  std::function<void()> before;  ///< Enqueued ahead of attention.
  std::vector<double> move_times;
  std::vector<double> attention_times;

  /// Alone, if `attention` is null.
  void run(Attention* attention) {
    if (before) {
      before();
    }
    if (attention != nullptr) {
      attention->start();
    }
    if (move) {
      const Clock::time_point start = Clock::now();
      move();
      move_times.push_back(milliseconds_since(start));
    }
    if (attention != nullptr) {
      attention_times.push_back(attention->finish());
    }
    check(cudaDeviceSynchronize(), "ending a trial");
  }
};

/// The first trial is of plain copies alone, and the last of attention alone.
void print_table(std::span<const Trial> trials, std::int64_t down_bytes) {
  const double plain_alone = median(trials.front().move_times);
  const double attention_alone = median(trials.back().attention_times);
  fmt::print("| | GB/s to the GPU | Of plain copies | Attention, ms | Slower by |\n");
  fmt::print("|---|---|---|---|---|\n");
  for (const Trial& trial : trials) {
    std::string moved = "|";
    if (!trial.move_times.empty()) {
      const double time = median(trial.move_times);
      moved = fmt::format("{:.1f} | {:.0f}%", static_cast<double>(down_bytes) / time / 1e6,
                          100 * plain_alone / time);
    }
    std::string attended = "|";
    if (!trial.attention_times.empty()) {
      const double time = median(trial.attention_times);
      attended = fmt::format("{:.1f} | {:.1f}%", time, 100 * (time / attention_alone - 1));
    }
    fmt::print("| {} | {} | {} |\n", trial.name, moved, attended);
  }
}

void compare(Traffic& traffic, LargeCopies& copies, Attention& attention) {
  constexpr int kRounds = 15;
  constexpr int kWarmUps = 8;
  const auto plain = [&] {
    copies.start_on_copy_engines();
    copies.finish();
  };
  const auto runtime = [&] { traffic.run(); };
  std::vector<Trial> trials = {
      {"Plain large two-way copies alone", plain},
      {"The runtime alone", runtime},
      {"Plain copies beside attention", plain},
      {"The runtime beside attention", runtime},
      // A kernel that came after attention would get no multiprocessor until attention had ended.
      {"A copy kernel beside attention", [&] { copies.finish(); },
       [&] { copies.start_in_kernel(); }},
      {"Attention alone"}};
  std::array with_attention = {2, 3, 4, 5};
  std::mt19937 random;
  for (int round = 0; round < kRounds; ++round) {
    trials[0].run(nullptr);
    trials[1].run(nullptr);
    // A card that has idled runs faster for a while, which would favour the trials that come first.
    for (int warm_up = 0; warm_up < kWarmUps; ++warm_up) {
      attention.start();
      attention.finish();
    }
    std::ranges::shuffle(with_attention, random);
    for (const int index : with_attention) {
      trials[index].run(&attention);
    }
  }
  print_table(trials, traffic.down_bytes());
}

void compare_plans(const std::string& windows) {
  const auto context = device::open_context(kGpu);
  const device::Guard active = context->activate();
  const BlockMask mask = masks::sliding_tile({30, 48, 80}, {6, 8, 8},
                                             cli::read_windows(windows, 30, 30, kFlagship.heads));
  fmt::print("{}\n", context->properties().name);
  for (const auto& [strategy, ranks] :
       {std::pair(planner::Strategy::Demand, 4), std::pair(planner::Strategy::Hybrid, 8)}) {
    Traffic traffic(*context, mask, strategy, ranks);
    traffic.check_rows();
    LargeCopies copies(*context, traffic);
    Attention attention(*context, mask);
    fmt::print("\n`{}`, {} ranks: {:.2f} GB up, {:.2f} GB down\n\n", planner::to_string(strategy),
               ranks, static_cast<double>(traffic.up_bytes()) / 1e9,
               static_cast<double>(traffic.down_bytes()) / 1e9);
    compare(traffic, copies, attention);
  }
}

}  // namespace
}  // namespace seqweave::benchmarks

int main(int count, char** arguments) {
  if (count != 2) {
    fmt::print(stderr, "usage: transfers_benchmark mask_strategy_hunyuan.json\n");
    return 2;
  }
  // The ranks have more streams than the default 8 hardware queues.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  try {
    seqweave::benchmarks::compare_plans(arguments[1]);
  } catch (const seqweave::Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
