#pragma once

#include <array>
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

/// Who counts a rank's bytes: its router, where gates decide them. Each counts apart, since the
/// rank may be calls ahead of its router.
enum class Carrier : std::uint8_t { Rank, Router };

struct Patience {
  std::chrono::duration<double> timeout{60};
  std::function<void()> on_wait;
};

/// Something that a rank has written on its board, for the boards of the other nodes. Plain data.
struct Notice {
  enum class Kind : std::uint32_t { Mail, Progress, Failure, Released, Closed };

  Kind kind;
  std::uint32_t bytes;  ///< Of the payload.
  std::array<std::byte, 1024> payload;
};

/// The host memory that the ranks of a node share: every rank's counters and mailbox, and the
/// group's first failure. The seats of other nodes' ranks are copies, which a courier keeps.
/// Every wait on it throws a GroupError on a time-out, a failure or a rank's leaving.
class Board {
 public:
  static constexpr int kFar = 0;

  static std::size_t bytes(int ranks);

  /// `memory` is zeroed and pinned. `processes` has the PID of each rank that shares it, and `kFar`
  /// for the others.
  Board(device::Memory memory, int rank, std::vector<int> processes, Patience patience);

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(processes_.size()); }
  bool is_near(int rank) const { return processes_[rank] != kFar; }
  const std::vector<int>& processes() const { return processes_; }
  std::chrono::duration<double> timeout() const { return patience_.timeout; }

  /// Collective, and on the host only. `purpose` completes "waiting for rank 1 to ...".
  template <class Mail>
  std::vector<Mail> all_gather(const Mail& mail, std::string_view purpose) {
    static_assert(std::is_trivially_copyable_v<Mail> && sizeof(Mail) <= kMailBytes);
    std::vector<Mail> all(size());
    exchange(std::as_bytes(std::span(&mail, 1)), std::as_writable_bytes(std::span(all)), purpose);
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
  /// Polls for the end of something that needs `ranks`.
  void await_task(const std::function<bool()>& finished, std::span<const int> ranks,
                  std::string_view purpose) const;
  /// After an error that may only follow from that rank's leaving or from the group's failure:
  /// waits a moment for either, and throws it.
  void await_cause(int rank, std::string_view purpose) const;

  /// By peer. Written by that carrier alone, while it enqueues a call.
  std::span<Carried> carried(int rank, Carrier carrier) const;

  /// For this rank's router: it is still running; it has opened or closed a workspace.
  void mark_router_awake();
  void mark_router_opened();
  std::uint64_t router_openings() const;

  /// What to add to the message of a time-out if a near rank or its router has stopped; else empty.
  /// The rank that was waited for may itself wait for that one, or be heard only through it.
  std::string blame_stopped() const;

  /// Only the first failure of the group is kept.
  void report_failure(std::string_view message) noexcept;
  /// Reports an error of this rank's own, under its name.
  void report_raised(std::string_view reason);
  /// Reports the exception that is being handled.
  void report_exception();
  /// A board that is released has failed, even if it has not been told why.
  void throw_if_failed() const;

  /// Declares that results from now on are not answers. The watchdogs then release all waits.
  /// Report the cause first, since others wait only a moment for it.
  void mark_released() noexcept;
  /// Not zero once any rank has declared that, or a device has had rows from a node where one has.
  std::uint64_t* released() const;
  bool is_released() const;
  /// Lets every wait for another rank's counters pass, and for those that a router may write.
  void release_waits();

  void mark_closed();
  /// False if another process's copy of this board has claimed the rank's seat since their fork.
  bool claim_seat();
  bool has_closed(int rank) const;
  bool has_died(int rank) const;

  /// Sets who takes this rank's notices to the other nodes. It is called from any thread.
  void forward_to(std::function<void(const Notice&)> courier) { courier_ = std::move(courier); }
  /// Tells the other nodes how far this rank's queues have come.
  void forward_progress() const;
  /// For the one thread of the node that hears from that far rank.
  void deliver(int rank, const Notice& notice);
  void mark_gone(int rank);

 private:
  static constexpr std::size_t kMailBytes = 256;
  struct Word;
  struct Header;
  struct Seat;
  /// Whether a rank has left that a wait needs, even if it is for other ranks at present.
  using IsLost = std::function<bool(int rank)>;

  Header& header() const;
  Seat& seat(int rank) const;
  void forward(Notice::Kind kind, std::span<const std::byte> payload = {}) const;
  void post(int rank, std::span<const std::byte> mail);
  /// Does nothing if the group has failed already.
  void write_failure(std::string_view message) const;
  /// Waits a moment at most, and returns whether the node's failure has been written.
  bool await_failure() const;
  /// Every rank passes the node's failure on: the one that wrote it may have lost its connection.
  void forward_failure() const;
  bool has_failed() const;
  std::string blame_processes() const;
  std::string blame_routers() const;
  void exchange(std::span<const std::byte> mine, std::span<std::byte> all,
                std::string_view purpose);
  void await(int rank, std::uint64_t& word, std::uint64_t value, std::string_view purpose,
             const IsLost& is_lost = nullptr) const;
  /// Unless `may_close`, one of `ranks` that closes the group first has failed to do its part.
  template <class Finished>
  void poll(const Finished& finished, std::span<const int> ranks, bool may_close,
            std::string_view purpose, const IsLost& is_lost = nullptr) const;

  device::Memory memory_;
  int rank_;
  std::vector<int> processes_;
  Patience patience_;
  std::uint64_t claims_ = 0;
  std::function<void(const Notice&)> courier_;
};

}  // namespace seqweave::runtime
