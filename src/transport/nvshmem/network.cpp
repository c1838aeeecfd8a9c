#include "transport/network.hpp"

#include <algorithm>
#include <atomic>
#include <new>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "device/cuda/queue.hpp"
#include "transport/nvshmem/await.hpp"
#include "transport/nvshmem/library.hpp"
#include "transport/seal.hpp"

namespace seqweave::transport {
namespace {

using device::cuda::check;
using device::cuda::stream_of;
using nvshmem::Functions;
using nvshmem::library;

constexpr std::int64_t kAlignmentBytes = 256;

/// Freeing symmetric memory is collective and closing a group is not, so the memory belongs to the
/// process, and the next group takes it over.
struct Heap {
  std::atomic<bool> taken = false;
  std::byte* arena = nullptr;
  std::int64_t most_arena_bytes = 0;  ///< So far. NVSHMEM keeps what it has once had.
  std::byte* words = nullptr;         ///< Counters, warnings received, and warnings being sent.
};

Heap& heap() {
  static Heap instance;
  return instance;
}

device::Guard take_heap() {
  if (heap().taken.exchange(true)) {
    fail(
        "transport is 'nvshmem', but another group of this process is using NVSHMEM or has failed "
        "in it; expected one such group at a time, or transport 'nccl'");
  }
  return {&heap(), [](Heap* given) { given->taken = false; }};
}

class NvshmemNetwork final : public PutNetwork {
 public:
  NvshmemNetwork(device::Context& context, Peers peers)
      : context_(context), peers_(std::move(peers)), lease_(take_heap()) {
    const std::size_t word_bytes = sizeof(std::uint64_t) * kSlots * (2 * peers_.size + 1);
    nvshmem::start(context.properties().device.index, peers_);
    replace(heap().words, word_bytes);
    flushes_ = !nvshmem::shares_a_gpu();
    check(nvshmem::load_await_kernel(), "loading the kernel that waits for signals");
    check(load_seal_kernel(), "loading the kernel that reads warnings");
    const auto queue = context.make_queue();
    check(cudaMemsetAsync(heap().words, 0, word_bytes, stream_of(*queue)), "clearing counters");
    queue->synchronize();
    peers_.broadcast({});
  }

  NvshmemNetwork(const NvshmemNetwork&) = delete;
  NvshmemNetwork& operator=(const NvshmemNetwork&) = delete;

  ~NvshmemNetwork() override {
    if (std::atomic_ref(*peers_.released).load() != 0) {
      // Puts of the failed call may still arrive, so no later group may have the heap.
      [[maybe_unused]] const auto* const kept = new (std::nothrow) device::Guard(lease_);
    }
  }

  std::string name() const override { return "nvshmem"; }
  /// Across a network, puts, signals and waits are kernels of one thread.
  int processors() const override { return 2; }

  /// Waits watch the released word themselves.
  void abandon() override {}

  std::byte* allocate(std::size_t bytes) override {
    check_room(static_cast<std::int64_t>(bytes));
    replace(heap().arena, bytes);
    return heap().arena;
  }

  bool maps(int peer) const override { return library().mapped(heap().words, peer) != nullptr; }

  std::byte* mapped_arena(int peer) const override {
    return static_cast<std::byte*>(library().mapped(heap().arena, peer));
  }

  void put(int peer, std::int64_t to_offset, std::int64_t from_offset, std::size_t bytes,
           device::Queue& queue) override {
    library().put(heap().arena + to_offset, heap().arena + from_offset, bytes, peer,
                  queue.stream());
  }

  void complete_puts(device::Queue& queue) override { library().quiet(queue.stream()); }

  void signal(std::span<const int> peers, int channel, std::uint64_t value,
              device::Queue& queue) override {
    read_warnings(outgoing(channel), queue);
    for (const int peer : peers) {
      library().put_and_signal(warning(peers_.rank, channel), outgoing(channel),
                               sizeof(std::uint64_t), counter(peers_.rank, channel), value,
                               Functions::kSignalSet, peer, queue.stream());
    }
    // Otherwise a later, higher value could arrive first.
    library().quiet(queue.stream());
  }

  void wait(int peer, int channel, std::uint64_t value, device::Queue& queue) override {
    // The watchdog ends a wait long before this.
    const double most_seconds = 60 + 20 * peers_.timeout_seconds;
    check(nvshmem::launch_await(counter(peer, channel), value, peers_.released, most_seconds,
                                stream_of(queue)),
          "enqueuing a wait for a signal");
    if (flushes_) {
      // This wait passes at once, and makes a network card's writes visible.
      library().wait(counter(peer, channel), Functions::kAtLeast, 0, queue.stream());
    }
  }

  void warn(std::span<const int> peers, device::Queue& queue) override {
    read_warnings(outgoing(kPutSlot), queue);
    for (const int peer : peers) {
      library().put(warning(peers_.rank, kPutSlot), outgoing(kPutSlot), sizeof(std::uint64_t), peer,
                    queue.stream());
    }
    library().quiet(queue.stream());
  }

  void heed(device::Queue& queue) override { read_warnings(nullptr, queue); }

 private:
  /// Each channel has a slot for warnings, and so have the puts. One queue writes a slot, so a
  /// warning is never overwritten by an older word.
  static constexpr int kPutSlot = kChannels;
  static constexpr int kSlots = kChannels + 1;

  static std::uint64_t* counter(int writer, int slot) {
    return reinterpret_cast<std::uint64_t*>(heap().words) + writer * kSlots + slot;
  }

  std::uint64_t* warning(int writer, int slot) const { return counter(peers_.size + writer, slot); }
  std::uint64_t* outgoing(int slot) const { return counter(2 * peers_.size, slot); }

  /// Unless `passed_on` is null, it then becomes the released word.
  void read_warnings(std::uint64_t* passed_on, device::Queue& queue) const {
    Seals seals = {
        .released = peers_.released, .received = warning(0, 0), .count = peers_.size * kSlots};
    seals.outgoing = passed_on;
    check(launch_seals(seals, stream_of(queue)), "enqueuing the reading of warnings");
  }

  /// Collective. Where NVSHMEM fails to grow its heap it destroys it, and leaves the other ranks
  /// waiting. So a rank whose GPU is full must raise before any of them asks.
  void check_room(std::int64_t arena_bytes) const {
    constexpr std::int64_t kHeapStepBytes = 512 << 20;
    if (arena_bytes > heap().most_arena_bytes) {
      context_.allocate(round_up(arena_bytes + kAlignmentBytes, kHeapStepBytes)).reset();
    }
    peers_.broadcast({});
    heap().most_arena_bytes = std::max(heap().most_arena_bytes, arena_bytes);
  }

  /// `block` is part of the heap, which outlives every thread.
  void replace(std::byte*& block, std::size_t bytes) const {
    if (block == nullptr && bytes == 0) {
      return;
    }
    peers_.supervise(
        [&block, bytes, ordinal = context_.properties().device.index, lease = lease_] {
          check(cudaSetDevice(ordinal), "selecting the GPU");
          if (block != nullptr) {
            library().free(block);
          }
          block = bytes > 0 ? static_cast<std::byte*>(library().allocate(kAlignmentBytes, bytes))
                            : nullptr;
          if (block == nullptr && bytes > 0) {
            fail<DeviceError>("NVSHMEM could not allocate {} bytes on every rank", bytes);
          }
        },
        "allocate NVSHMEM's memory");
  }

  device::Context& context_;
  Peers peers_;
  device::Guard lease_;
  bool flushes_ = false;
};

}  // namespace

std::unique_ptr<PutNetwork> open_nvshmem(device::Context& context, const Peers& peers) {
  return std::make_unique<NvshmemNetwork>(context, peers);
}

}  // namespace seqweave::transport
