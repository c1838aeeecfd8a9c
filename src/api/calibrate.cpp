#include <algorithm>
#include <chrono>
#include <map>
#include <random>

#include "base/arithmetic.hpp"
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

/// The median time of `job`, which is repeated for so long, and runs at least once.
double median_seconds(double duration, const std::function<void()>& job) {
  std::vector<double> times;
  for (const auto start = Clock::now(); times.empty() || seconds_since(start) < duration;) {
    const auto before = Clock::now();
    job();
    times.push_back(seconds_since(before));
  }
  return median(std::move(times));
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

  /// A host's link drifts over seconds, so each of its rates is the median of several passes,
  /// which lie on both sides of the kernel's.
  Measurements measure() {
    const int passes = on_gpu_ ? 9 : 3;
    for (int pass = 0; pass < passes; ++pass) {
      if (pass == passes / 2) {
        time_attention();
      }
      if (pass == 0 || pass == passes / 2) {
        // An idle link may have dropped to a slower state, and fresh pages are not yet mapped.
        seconds_of(on_gpu_ ? 0.2 : 0, up_pieces(), down_pieces());
      }
      time_copies();
      time_operations();
    }
    Measurements rates;
    for (const auto& [name, values] : samples_) {
      rates[name] = median(values);
    }
    return rates;
  }

 private:
  /// Plans copy in batches, which the driver may treat unlike single copies.
  static constexpr std::size_t kLargeBytes = std::size_t{4} << 20U;
  static constexpr double kSampleSeconds = 0.02;

  void time_attention() {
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
      memories[index] = context_->upload(std::as_bytes(values), *first_);
      tensors[index] = Tensor::packed(memories[index].get(), ElementType::BFloat16, device_, shape);
    }
    const auto attend = [&] {
      attention({tensors[0], tensors[1], tensors[2], tensors[3]}, {.stream = first_->stream()});
      first_->synchronize();
    };
    // A GPU takes some tenths of a second to fall to the clock that it can sustain.
    median_seconds(on_gpu_ ? 0.4 : 0.1, attend);
    const double seconds = median_seconds(on_gpu_ ? 0.8 : 0.1, attend);
    samples_["processors"].push_back(first_->processors());
    samples_["attention_tflops"].push_back(4 * static_cast<double>(count * shape[1]) / seconds /
                                           1e12);
  }

  void time_copies() {
    const double gigabytes = static_cast<double>(bytes_) / 1e9;
    const double up = seconds_of(kSampleSeconds, up_pieces(), {});
    const double down = seconds_of(kSampleSeconds, {}, down_pieces());
    // A CPU rank copies one way at a time.
    const double duplex =
        on_gpu_ ? seconds_of(4 * kSampleSeconds, up_pieces(), down_pieces()) : down;
    samples_["up_gb_per_s"].push_back(gigabytes / up);
    samples_["down_gb_per_s"].push_back(gigabytes / down);
    samples_["duplex_gb_per_s"].push_back(gigabytes / duplex);

    constexpr std::size_t kSmallBytes = std::size_t{64} << 10U;
    const auto pieces = scatter(memory_.get(), host_.get(), kSmallBytes);
    const double extra_seconds = std::max(0.0, seconds_of(kSampleSeconds, {}, pieces) - down);
    samples_["piece_us"].push_back(1e6 * extra_seconds / static_cast<double>(pieces.size()));

    const device::ByteCopy within = {memory_.get() + bytes_, memory_.get(), bytes_};
    samples_["memory_gb_per_s"].push_back(gigabytes / seconds_of(kSampleSeconds, {&within, 1}, {}));
  }

  /// Two queues take turns at a tiny copy, and signal each other as ranks do.
  void time_operations() {
    constexpr int kTurns = 200;
    constexpr std::size_t kTinyBytes = 256;
    const device::ByteCopy tiny = {host_.get() + kTinyBytes, memory_.get(), kTinyBytes};
    device::FlagValue flag = {reinterpret_cast<std::uint64_t*>(host_.get()), 0};
    *flag.flag = 0;
    double host_seconds = 1;
    const double seconds = median_seconds(kSampleSeconds, [&] {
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
    samples_["call_us"].push_back(1e6 * host_seconds / kTurns);
    samples_["start_us"].push_back(1e6 * seconds / kTurns);
  }

  /// Pieces with equal gaps between them, which make `bytes_` together.
  std::vector<device::ByteCopy> scatter(std::byte* to, const std::byte* from,
                                        std::size_t piece_bytes) const {
    std::vector<device::ByteCopy> pieces;
    for (std::size_t offset = 0; offset < 2 * bytes_; offset += 2 * piece_bytes) {
      pieces.push_back({to + offset, from + offset, piece_bytes});
    }
    return pieces;
  }

  std::vector<device::ByteCopy> up_pieces() const {
    return scatter(host_.get(), memory_.get(), kLargeBytes);
  }

  std::vector<device::ByteCopy> down_pieces() const {
    return scatter(memory_.get() + kLargeBytes, host_.get() + kLargeBytes, kLargeBytes);
  }

  /// The time of two batches side by side. A GPU gets several in a row, as it does from a plan, so
  /// that it does not wait for the host.
  double seconds_of(double duration, std::span<const device::ByteCopy> first,
                    std::span<const device::ByteCopy> second) {
    const int repeats = on_gpu_ ? 8 : 1;
    const auto copy = [&] {
      for (int repeat = 0; repeat < repeats; ++repeat) {
        first_->copy(first);
        second_->copy(second);
      }
      first_->synchronize();
      second_->synchronize();
    };
    return median_seconds(duration, copy) / repeats;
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
  std::map<std::string, std::vector<double>> samples_;
};

}  // namespace

std::string calibrate(Device device) {
  const Measurements rates = Bench(device).measure();
  return machine::save_measurements(machine::locate(device).name.data(), rates);
}

}  // namespace seqweave
