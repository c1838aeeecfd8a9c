#pragma once

#include <atomic>
#include <string>
#include <thread>

#include "runtime/router/router.hpp"
#include "transport/network.hpp"

namespace seqweave::runtime {

/// A stream's wait has no time limit. This thread watches the counters while a call is on the
/// device; if a rank or this one's router dies, or all stand still for the time-out, it fails the
/// group and lets the waits pass.
class Watchdog {
 public:
  /// `network` and `router` may be null.
  Watchdog(Board& board, transport::Network* network, Router* router);

  /// While the guard lives, the queues count as busy whatever the counters say: a call that was
  /// given up leaves work on the transfer lanes that nothing joins.
  [[nodiscard]] device::Guard watch_drain() {
    draining_ = true;
    return {this, [](Watchdog* self) { self->draining_ = false; }};
  }

 private:
  void watch(const std::stop_token& stop);
  bool busy() const;
  std::uint64_t progress(int first_rank, int end_rank) const;
  /// Empty if there is no reason to give up yet.
  std::string diagnose(std::chrono::duration<double> stalled) const;

  Board& board_;
  transport::Network* network_;
  Router* router_;
  std::atomic<bool> draining_ = false;
  std::jthread thread_;
};

}  // namespace seqweave::runtime
