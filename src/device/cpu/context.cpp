#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "device/backends.hpp"

namespace seqweave::device {
namespace {

int usable_cores() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

class CpuEvent final : public Event {
 public:
  void synchronize() override {}
};

/// Work is done by the time it is enqueued, so there is never anything to wait for.
class CpuQueue final : public Queue {
 public:
  explicit CpuQueue(int threads) : threads_(threads) {}

  void copy(std::span<const ByteCopy> copies) override {
    for (const ByteCopy& copy : copies) {
      std::memcpy(copy.to, copy.from, copy.bytes);
    }
  }

  void record(Event& /*event*/) override {}
  void wait(const Event& /*event*/) override {}

  void signal(FlagValue flag) override {
    std::atomic_ref(*flag.flag).store(flag.value, std::memory_order_release);
  }

  void wait(std::span<const FlagValue> flags) override {
    for (const FlagValue& flag : flags) {
      const std::uint64_t seen = std::atomic_ref(*flag.flag).load(std::memory_order_acquire);
      if (seen < flag.value) {
        fail<Error>("a queue waits for signal {} before it is enqueued (the flag holds {})",
                    flag.value, seen);
      }
    }
  }

  void synchronize() override {}
  void* stream() const override { return nullptr; }
  int processors() const override { return threads_; }

 private:
  int threads_;
};

class CpuContext final : public Context {
 public:
  explicit CpuContext(Share share) : threads_(std::max(1, usable_cores() / share.count)) {}

  const Properties& properties() const override { return properties_; }
  bool is_synchronous() const override { return true; }
  Guard activate() const override { return nullptr; }

  Memory allocate(std::size_t bytes) override {
    constexpr std::int64_t kAlignment = 256;
    const std::int64_t padded = round_up(static_cast<std::int64_t>(bytes) + 1, kAlignment);
    auto* data = static_cast<std::byte*>(std::aligned_alloc(kAlignment, padded));
    if (data == nullptr) {
      fail<DeviceError>("out of host memory: could not allocate {} bytes", bytes);
    }
    return {data, [](std::byte* block) { std::free(block); }};
  }

  Memory upload(std::span<const std::byte> bytes, Queue& /*reader*/) override {
    Memory copy = allocate(bytes.size());
    std::ranges::copy(bytes, copy.get());
    return copy;
  }

  Guard pin(std::span<std::byte> /*host*/) override { return nullptr; }

  std::unique_ptr<Queue> make_queue() override { return std::make_unique<CpuQueue>(threads_); }

  std::unique_ptr<Queue> borrow_queue(void* stream) override {
    if (stream != nullptr) {
      fail("stream is {}, but the tensors are on the CPU; expected no stream", stream);
    }
    return make_queue();
  }

  std::unique_ptr<Event> make_event() override { return std::make_unique<CpuEvent>(); }

 private:
  Properties properties_{.device = {}, .name = "CPU", .uuid = "cpu", .compute_capability = 0};
  int threads_;
};

}  // namespace

std::unique_ptr<Context> open_cpu_context(Share share) {
  return std::make_unique<CpuContext>(share);
}

}  // namespace seqweave::device
