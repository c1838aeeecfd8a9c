#include "engine_support/jitter.hpp"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <mutex>
#include <random>
#include <thread>

#include "base/fail.hpp"

namespace seqweave::testing {
namespace {

using Flag = std::shared_ptr<std::atomic<bool>>;

class Worker {
 public:
  explicit Worker(const Jitter& jitter)
      : thread_([this, jitter](const std::stop_token& stop) { work(jitter, stop); }) {}

  void post(std::function<void()> task) {
    const std::scoped_lock lock(mutex_);
    tasks_.push_back(std::move(task));
    posted_.notify_one();
  }

 private:
  void work(const Jitter& jitter, const std::stop_token& stop) {
    std::mt19937_64 random(jitter.seed);
    std::unique_lock lock(mutex_);
    while (posted_.wait(lock, stop, [&] { return !tasks_.empty(); })) {
      const std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      if (random() % 4 == 0) {
        std::this_thread::sleep_for(
            std::chrono::microseconds(random() % (jitter.most_delay_microseconds + 1)));
      }
      task();
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::deque<std::function<void()>> tasks_;
  std::jthread thread_;
};

struct LateEvent final : device::Event {
  void synchronize() override {
    spin_until([&] { return reached->load(); });
  }

  Flag reached = std::make_shared<std::atomic<bool>>(true);
};

class LateQueue final : public device::Queue {
 public:
  LateQueue(std::shared_ptr<Worker> worker, std::uint64_t seed)
      : worker_(std::move(worker)), random_(seed) {}

  void post(std::function<void()> task) { worker_->post(std::move(task)); }

  void copy(std::span<const device::ByteCopy> copies) override {
    std::vector shuffled(copies.begin(), copies.end());
    std::ranges::shuffle(shuffled, random_);
    post([shuffled] {
      for (const device::ByteCopy& copy : shuffled) {
        std::memcpy(copy.to, copy.from, copy.bytes);
      }
    });
  }

  void record(device::Event& event) override {
    const Flag reached = std::make_shared<std::atomic<bool>>(false);
    static_cast<LateEvent&>(event).reached = reached;
    post([reached] { *reached = true; });
  }

  void wait(const device::Event& event) override {
    post([late = static_cast<const LateEvent&>(event)]() mutable { late.synchronize(); });
  }

  void signal(device::FlagValue flag) override {
    post([flag] { std::atomic_ref(*flag.flag).store(flag.value); });
  }

  void wait(std::span<const device::FlagValue> flags) override {
    for (const device::FlagValue flag : flags) {
      post(
          [flag] { spin_until([&] { return std::atomic_ref(*flag.flag).load() >= flag.value; }); });
    }
  }

  void synchronize() override {
    LateEvent event;
    record(event);
    event.synchronize();
  }

  void* stream() const override { return nullptr; }
  int processors() const override { return 1; }

 private:
  std::shared_ptr<Worker> worker_;
  std::mt19937_64 random_;
};

class JitteryContext final : public device::Context {
 public:
  explicit JitteryContext(const Jitter& jitter) : jitter_(jitter) {}

  const device::Properties& properties() const override { return cpu_->properties(); }
  device::Guard activate() const override { return nullptr; }

  device::Memory allocate(std::size_t bytes) override {
    const device::Memory memory = cpu_->allocate(bytes);
    std::memset(memory.get(), 0xFF, bytes);
    return memory;
  }

  device::Memory upload(std::span<const std::byte> bytes, device::Queue& reader) override {
    return cpu_->upload(bytes, reader);
  }

  device::Guard pin(std::span<std::byte> host) override {
    std::ranges::fill(host, std::byte{0xFF});
    return nullptr;
  }

  std::unique_ptr<device::Queue> make_queue() override {
    ++jitter_.seed;
    if (!worker_ || !jitter_.one_hardware_queue) {
      worker_ = std::make_shared<Worker>(jitter_);
    }
    return std::make_unique<LateQueue>(worker_, jitter_.seed);
  }

  std::unique_ptr<device::Queue> borrow_queue(void* /*stream*/) override { return make_queue(); }
  std::unique_ptr<device::Event> make_event() override { return std::make_unique<LateEvent>(); }

 private:
  Jitter jitter_;
  std::unique_ptr<device::Context> cpu_ = device::open_context(Device{});
  std::shared_ptr<Worker> worker_;
};

template <class Launch, class Memory>
struct Posted final : Launch {
  explicit Posted(std::unique_ptr<Launch> launch) : inner(std::move(launch)) {}

  void run(const Memory& memory, device::Queue& queue) override {
    post(queue, [this, memory, &queue] { inner->run(memory, queue); });
  }

  std::unique_ptr<Launch> inner;
};

struct PostedAttention final : kernels::AttentionKernel {
  std::string name() const override { return inner->name(); }

  std::unique_ptr<kernels::AttentionLaunch> prepare(kernels::AttentionWork work, int processors,
                                                    device::Tables& tables) const override {
    return std::make_unique<Posted<kernels::AttentionLaunch, kernels::AttentionTensors>>(
        inner->prepare(std::move(work), processors, tables));
  }

  std::unique_ptr<kernels::AttentionKernel> inner;
};

struct PostedRows final : kernels::RowKernels {
  using Launch = Posted<kernels::RowLaunch, kernels::RowMemory>;

  std::unique_ptr<kernels::RowLaunch> prepare_pack(const std::vector<kernels::PackRun>& runs,
                                                   kernels::PackDirection direction,
                                                   device::Tables& tables) const override {
    return std::make_unique<Launch>(inner->prepare_pack(runs, direction, tables));
  }

  std::unique_ptr<kernels::RowLaunch> prepare_merge(const std::vector<kernels::MergeRun>& runs,
                                                    ElementType type, int head_dim,
                                                    device::Tables& tables) const override {
    return std::make_unique<Launch>(inner->prepare_merge(runs, type, head_dim, tables));
  }

  void spoil_if(const std::uint64_t* condition, const std::array<Tensor, 4>& tensors,
                device::Queue& queue) const override {
    post(queue, [this, condition, tensors, &queue] { inner->spoil_if(condition, tensors, queue); });
  }

  std::unique_ptr<kernels::RowKernels> inner;
};

}  // namespace

std::unique_ptr<device::Context> open_jittery_context(const Jitter& jitter) {
  return std::make_unique<JitteryContext>(jitter);
}

void post(device::Queue& queue, std::function<void()> work) {
  static_cast<LateQueue&>(queue).post(std::move(work));
}

void spin_until(const std::function<bool()>& condition) {
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + 120s;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) {
      fail<Error>("a queue has deadlocked");
    }
    std::this_thread::sleep_for(100us);
  }
}

runtime::Kernels load_posted_kernels(device::Context& context) {
  runtime::Kernels kernels = runtime::Kernels::load("cpu", context);
  auto attention = std::make_unique<PostedAttention>();
  attention->inner = std::move(kernels.attention);
  auto rows = std::make_unique<PostedRows>();
  rows->inner = std::move(kernels.rows);
  return {std::move(attention), std::move(rows), std::move(kernels.prediction)};
}

}  // namespace seqweave::testing
