#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "device/context.hpp"
#include "plan/plan.hpp"

namespace seqweave::runtime {

/// A rank has a counter for each lane, and one of whole calls. Each has one writer and only rises.
constexpr int kCallCounter = plan::kLanes;
constexpr int kCounters = plan::kLanes + 1;

/// A value of one counter of one rank.
struct Signal {
  int rank;
  int counter;
  std::uint64_t value;
};

/// The bytes between two ranks that one of them has enqueued in its latest call.
struct Carried {
  std::int64_t pushed_bytes = 0;
  std::int64_t pulled_bytes = 0;
};

struct Patience {
  std::chrono::duration<double> timeout{60};
  std::function<void()> on_wait;
};

/// The host memory that the ranks of a group share: their counters, a mailbox each, and the first
/// failure. Every wait on it throws a GroupError on a time-out, a failure or a rank's leaving.
class Board {
 public:
  static std::size_t bytes(int ranks);

  /// `memory` is zeroed, pinned and the same for all ranks. `processes` has each rank's PID.
  Board(device::Memory memory, int rank, std::vector<int> processes, Patience patience);

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(processes_.size()); }
  std::chrono::duration<double> timeout() const { return patience_.timeout; }

  /// Collective, and on the host only. `purpose` completes "waiting for rank 1 to ...".
  template <class Message>
  std::vector<Message> all_gather(const Message& message, std::string_view purpose) {
    static_assert(std::is_trivially_copyable_v<Message> && sizeof(Message) <= kMailBytes);
    std::vector<Message> all(size());
    exchange(std::as_bytes(std::span(&message, 1)), std::as_writable_bytes(std::span(all)),
             purpose);
    return all;
  }

  void barrier(std::string_view purpose) { exchange({}, {}, purpose); }

  /// The counter as the rank's queue writes it, when it gets there.
  std::uint64_t* flag(int rank, int counter) const;
  std::uint64_t reached(int rank, int counter) const;

  /// The counter as the rank's host writes it, when it has enqueued the signal.
  void mark_enqueued(int counter, std::uint64_t value);
  std::uint64_t enqueued(int rank, int counter) const;
  void await_enqueued(const Signal& signal) const;
  /// Makes the host wait for a device. `purpose` is as for `all_gather`.
  void await_reached(const Signal& signal, std::string_view purpose) const;

  /// Written by `carrier` alone, while it enqueues a call.
  Carried& carried(int carrier, int peer) const;

  /// Only the first failure of the group is kept.
  void report_failure(std::string_view message) noexcept;
  void throw_if_failed() const;

  /// Lets every wait for another rank pass. Results from then on are not answers.
  void release_waits();
  /// Not zero once any rank has released its waits.
  const std::uint64_t* released() const;

  void mark_closed();
  bool has_closed(int rank) const;
  bool has_died(int rank) const;

 private:
  static constexpr std::size_t kMailBytes = 256;
  struct Header;
  struct Seat;

  Header& header() const;
  Seat& seat(int rank) const;
  void exchange(std::span<const std::byte> mine, std::span<std::byte> all,
                std::string_view purpose);
  void await(int rank, std::uint64_t& word, std::uint64_t value, std::string_view purpose) const;

  device::Memory memory_;
  int rank_;
  std::vector<int> processes_;
  Patience patience_;
  std::uint64_t exchanges_ = 0;
};

}  // namespace seqweave::runtime
