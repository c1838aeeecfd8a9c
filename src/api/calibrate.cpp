#include <algorithm>
#include <chrono>
#include <random>

#include "base/elements.hpp"
#include "machine/calibration.hpp"
#include "machine/position.hpp"
#include "seqweave/attention.hpp"
#include "transport/transport.hpp"

namespace seqweave {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// The median time of `job`, which is repeated for so long after as long a warm-up.
double median_seconds(double duration, const std::function<void()>& job) {
  std::vector<double> times;
  for (int pass = 0; pass < 2; ++pass) {
    times.clear();
    for (const auto start = Clock::now(); seconds_since(start) < duration;) {
      const auto before = Clock::now();
      job();
      times.push_back(seconds_since(before));
    }
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

class Bench {
 public:
  explicit Bench(Device device)
      : device_(device),
        on_gpu_(device.kind == DeviceKind::Cuda),
        context_(device::open_context(device)),
        active_(context_->activate()),
        bytes_(std::size_t{on_gpu_ ? 128U : 32U} << 20U),
        memory_(context_->allocate(2 * bytes_)),
        host_(transport::make_host_transport(*context_)->allocate(2 * bytes_).memory),
        first_(context_->make_queue()),
        second_(context_->make_queue()) {}

  void time_attention(Measurements& rates) {
    const std::array<std::int64_t, 4> shape = {1, on_gpu_ ? 32768 : 1024, 4, 128};
    const std::int64_t count = shape[1] * shape[2] * shape[3];
    // Zeros would draw less power, and so run at a higher clock.
    std::vector<std::uint16_t> numbers(count + 2 * shape[2] * shape[3]);
    std::minstd_rand generator;
    std::normal_distribution<float> normal;
    std::ranges::generate(numbers, [&] { return float_to_bfloat16(normal(generator)); });
    std::array<device::Memory, 4> memories;
    std::array<Tensor, 4> tensors;
    for (std::size_t index = 0; index < tensors.size(); ++index) {
      // Queries that equalled their keys would attend to themselves alone.
      const auto values = std::span(numbers).subspan(index % 3 * shape[3], count);
      memories[index] = context_->upload(std::as_bytes(values));
      tensors[index] = Tensor::packed(memories[index].get(), ElementType::BFloat16, device_, shape);
    }
    // A GPU takes some tenths of a second to fall to the clock that it can sustain.
    const double seconds = median_seconds(on_gpu_ ? 0.4 : 0.1, [&] {
      attention({tensors[0], tensors[1], tensors[2], tensors[3]}, {.stream = first_->stream()});
      first_->synchronize();
    });
    rates["processors"] = first_->processors();
    rates["attention_tflops"] = 4 * static_cast<double>(count * shape[1]) / seconds / 1e12;
  }

  void time_copies(Measurements& rates) {
    // Plans copy in batches, which the driver may treat unlike single copies.
    constexpr std::size_t kLargeBytes = std::size_t{4} << 20U;
    const auto up = scatter(host_.get(), memory_.get(), kLargeBytes);
    const auto down = scatter(memory_.get() + kLargeBytes, host_.get() + kLargeBytes, kLargeBytes);
    const device::ByteCopy within = {memory_.get() + bytes_, memory_.get(), bytes_};
    const double gigabytes = static_cast<double>(bytes_) / 1e9;
    rates["up_gb_per_s"] = gigabytes / seconds_of(up, {});
    rates["down_gb_per_s"] = gigabytes / seconds_of({}, down);
    // A CPU rank copies one way at a time.
    rates["duplex_gb_per_s"] = on_gpu_ ? gigabytes / seconds_of(up, down) : rates["down_gb_per_s"];
    // One such copy on a GPU is too short to time.
    constexpr int kRepeats = 8;
    rates["memory_gb_per_s"] = kRepeats * gigabytes / median_seconds(kCopySeconds, [&] {
                                 for (int repeat = 0; repeat < kRepeats; ++repeat) {
                                   first_->copy({&within, 1});
                                 }
                                 first_->synchronize();
                               });

    constexpr std::size_t kSmallBytes = std::size_t{64} << 10U;
    const auto pieces = scatter(memory_.get(), host_.get(), kSmallBytes);
    const double extra_seconds = seconds_of({}, pieces) - gigabytes / rates["down_gb_per_s"];
    rates["piece_us"] = std::max(0.0, 1e6 * extra_seconds / static_cast<double>(pieces.size()));
  }

  /// Two queues take turns at a tiny copy, and signal each other as ranks do.
  void time_operations(Measurements& rates) {
    constexpr int kTurns = 200;
    constexpr std::size_t kTinyBytes = 256;
    const device::ByteCopy tiny = {host_.get() + kTinyBytes, memory_.get(), kTinyBytes};
    device::FlagValue flag = {reinterpret_cast<std::uint64_t*>(host_.get()), 0};
    *flag.flag = 0;
    double host_seconds = 1;
    const double seconds = median_seconds(kCopySeconds, [&] {
      const auto start = Clock::now();
      for (int turn = 0; turn < kTurns; ++turn) {
        device::Queue& queue = turn % 2 == 0 ? *first_ : *second_;
        queue.wait({&flag, 1});
        queue.copy({&tiny, 1});
        ++flag.value;
        queue.signal(flag);
      }
      host_seconds = std::min(host_seconds, seconds_since(start));
      first_->synchronize();
      second_->synchronize();
    });
    rates["call_us"] = 1e6 * host_seconds / kTurns;
    rates["start_us"] = 1e6 * seconds / kTurns;
  }

 private:
  static constexpr double kCopySeconds = 0.04;

  /// Pieces with equal gaps between them, which make `bytes_` together.
  std::vector<device::ByteCopy> scatter(std::byte* to, const std::byte* from,
                                        std::size_t piece_bytes) const {
    std::vector<device::ByteCopy> pieces;
    for (std::size_t offset = 0; offset < 2 * bytes_; offset += 2 * piece_bytes) {
      pieces.push_back({to + offset, from + offset, piece_bytes});
    }
    return pieces;
  }

  double seconds_of(std::span<const device::ByteCopy> up, std::span<const device::ByteCopy> down) {
    return median_seconds(kCopySeconds, [&] {
      first_->copy(up);
      second_->copy(down);
      first_->synchronize();
      second_->synchronize();
    });
  }

  Device device_;
  bool on_gpu_;
  std::unique_ptr<device::Context> context_;
  device::Guard active_;
  std::size_t bytes_;  ///< Of one timed copy. Each memory has twice as many.
  device::Memory memory_;
  device::Memory host_;
  std::unique_ptr<device::Queue> first_;
  std::unique_ptr<device::Queue> second_;
};

}  // namespace

std::string calibrate(Device device) {
  Measurements rates;
  Bench bench(device);
  bench.time_attention(rates);
  bench.time_copies(rates);
  bench.time_operations(rates);
  return machine::save_measurements(machine::locate(device).name.data(), rates);
}

}  // namespace seqweave
