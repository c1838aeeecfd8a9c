#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "device/context.hpp"
#include "seqweave/bootstrap.hpp"

namespace seqweave::transport {

/// How NCCL's and NVSHMEM's ranks find each other.
using UniqueId = std::array<std::byte, 128>;

/// What a network needs of its group. The functions throw once the group has failed.
struct Peers {
  static constexpr std::string_view kExchanging = "exchange its part of the call";

  int rank = 0;
  int size = 1;
  double timeout_seconds = 0;
  std::vector<int> reached;  ///< The ranks that this one reaches over the network.
  /// The node's released word, in pinned memory: not zero once its rows may be wrong. It is set
  /// before any wait is let through, and never cleared.
  std::uint64_t* released = nullptr;
  /// Collective. Returns rank 0's argument.
  std::function<UniqueId(const UniqueId&)> broadcast;
  /// Polls `finished`, within the group's time-out. `purpose` completes "waiting for rank 1 to
  /// ...".
  std::function<void(const std::function<bool()>& finished, std::span<const int> ranks,
                     std::string_view purpose)>
      await;

  /// Waits for a library call that has no time limit of its own. It runs on another thread, which
  /// is left behind if the wait is given up, so it must own all that it uses.
  void supervise(std::function<void()> call, std::string_view purpose) const;
  /// After a library's error in an exchange with `ranks`, which says less than its cause would:
  /// gives the group a moment to learn of one, and throws that.
  void await_cause(std::span<const int> ranks) const;
};

/// Moves rows between the arenas of ranks that share no memory.
class Network {
 public:
  virtual ~Network() = default;

  virtual std::string name() const = 0;
  /// The multiprocessors that other kernels must leave free for the network's own.
  virtual int processors() const = 0;
  /// From any thread, without blocking, once the released word is set: lets all enqueued work end,
  /// whether or not its data came.
  virtual void abandon() = 0;
  /// Frees what the network holds for large transfers. None may be enqueued.
  virtual void trim() {}
};

/// Two-sided.
class MessageNetwork : public Network {
 public:
  /// Enqueues the transfers as one. The messages of a pair of ranks match in order. If a sender's
  /// released word was set by the time that its rows were read, the receiver's is set before its
  /// queue goes on. `serial` is the same for all partners, and differs between exchanges.
  virtual void exchange(const std::vector<Message>& sends, const std::vector<Message>& receives,
                        std::uint64_t serial, device::Queue& queue) = 0;
};

/// One-sided. Each rank has a counter for each other rank and channel, which only that rank writes.
/// A channel is signalled from one queue only.
class PutNetwork : public Network {
 public:
  static constexpr int kChannels = 7;

  /// Collective, with the same size on all ranks. Replaces the arena; 0 bytes only frees it.
  virtual std::byte* allocate(std::size_t bytes) = 0;
  /// Whether this rank's copy engines can write to the peer's arena.
  virtual bool maps(int peer) const = 0;
  virtual std::byte* mapped_arena(int peer) const = 0;

  /// The source is in use, and the rows may be on their way, until `complete_puts`.
  virtual void put(int peer, std::int64_t to_offset, std::int64_t from_offset, std::size_t bytes,
                   device::Queue& queue) = 0;
  virtual void complete_puts(device::Queue& queue) = 0;
  /// Does as `warn` does, and then raises this rank's counter on each peer.
  virtual void signal(std::span<const int> peers, int channel, std::uint64_t value,
                      device::Queue& queue) = 0;
  virtual void wait(int peer, int channel, std::uint64_t value, device::Queue& queue) = 0;

  /// Does as `heed` does. Then, if the released word is set, leaves a warning with each peer, where
  /// it has arrived before the queue goes on. For the queue that puts.
  virtual void warn(std::span<const int> peers, device::Queue& queue) = 0;
  /// Sets the released word if this rank has been warned.
  virtual void heed(device::Queue& queue) = 0;
};

// Each of these is collective, and throws if its library cannot be used.
std::unique_ptr<MessageNetwork> open_nccl(device::Context& context, const Peers& peers);
std::unique_ptr<PutNetwork> open_nvshmem(device::Context& context, const Peers& peers);
std::unique_ptr<MessageNetwork> open_messenger(const Bootstrap& bootstrap, device::Context& context,
                                               const Peers& peers);

}  // namespace seqweave::transport
