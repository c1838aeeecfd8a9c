#include "runtime/watchdog.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "runtime/program.hpp"

namespace seqweave::runtime {

Watchdog::Watchdog(Board& board, transport::Network* network, Router* router)
    : board_(board),
      network_(network),
      router_(router),
      thread_([this](const std::stop_token& stop) { watch(stop); }) {}

void Watchdog::watch(const std::stop_token& stop) {
  using namespace std::chrono_literals;
  std::mutex mutex;
  std::condition_variable_any stopped;
  std::unique_lock lock(mutex);
  const auto pause = [&](auto duration) {
    return !stopped.wait_for(lock, stop, duration, [&] { return stop.stop_requested(); });
  };
  std::uint64_t forwarded = 0;
  std::uint64_t last_progress = 0;
  auto last_change = std::chrono::steady_clock::now();
  while (!board_.is_released()) {
    if (!pause(100ms)) {
      return;
    }
    if (const std::string fault = router_ != nullptr ? router_->fault() : ""; !fault.empty()) {
      board_.report_failure(fault);
      break;
    }
    if (const std::uint64_t own = progress(board_.rank(), board_.rank() + 1);
        std::exchange(forwarded, own) != own) {
      board_.forward_progress();
    }
    const auto now = std::chrono::steady_clock::now();
    if (const std::uint64_t all = progress(0, board_.size());
        std::exchange(last_progress, all) != all || !busy()) {
      last_change = now;
    } else if (const std::string reason = diagnose(now - last_change); !reason.empty()) {
      board_.report_failure(reason);
      break;
    }
  }

  // This comes first: released queues send whatever their buffers hold, and the word with it.
  board_.mark_released();
  if (network_ != nullptr) {
    network_->abandon();
  }
  // Again and again, since live peers go on writing their own lower values.
  do {
    board_.release_waits();
  } while (pause(100ms));
}

bool Watchdog::busy() const {
  // A call that still queues behind the caller's other work is waiting for no rank.
  const int rank = board_.rank();
  const std::uint64_t started =
      board_.reached(rank, static_cast<int>(plan::Lane::Compute)) / kSignalsPerCall;
  return draining_ || started > board_.reached(rank, kCallCounter);
}

std::uint64_t Watchdog::progress(int first_rank, int end_rank) const {
  std::uint64_t total = 0;
  for (int rank = first_rank; rank < end_rank; ++rank) {
    for (int counter = 0; counter < kCounters; ++counter) {
      total += board_.reached(rank, counter);
    }
  }
  return total;
}

std::string Watchdog::diagnose(std::chrono::duration<double> stalled) const {
  const std::uint64_t call = std::min(
      board_.reached(board_.rank(), kCallCounter) + 1,
      board_.enqueued(board_.rank(), static_cast<int>(plan::Lane::Compute)) / kSignalsPerCall);
  std::vector<int> not_started;
  std::vector<int> not_finished;
  for (int rank = 0; rank < board_.size(); ++rank) {
    if (board_.reached(rank, kCallCounter) >= call) {
      continue;
    }
    if (board_.has_died(rank)) {
      return fmt::format("rank {} died before it had finished call {}", rank, call);
    }
    const bool started =
        board_.reached(rank, static_cast<int>(plan::Lane::Compute)) >= call * kSignalsPerCall;
    (started ? not_finished : not_started).push_back(rank);
  }
  if (stalled < board_.timeout()) {
    return {};
  }
  return fmt::format(
      "rank {} timed out after {:g} s waiting for the GPU of rank {} to {} call {}{}",
      board_.rank(), board_.timeout().count(),
      fmt::join(not_started.empty() ? not_finished : not_started, ", "),
      not_started.empty() ? "finish" : "start", call, board_.blame_stopped());
}

}  // namespace seqweave::runtime
