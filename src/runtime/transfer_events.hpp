#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <vector>

#include "plan/plan.hpp"
#include "runtime/board.hpp"

namespace seqweave::runtime {

/// Stands in for the counters of the send and receive lanes, among threads that share a GPU.
///
/// Their queues take turns at one copy engine for each direction. A counter is written in the
/// queue's next turn, after a batch of every other rank, but an event ends with its copy. Compute
/// lanes keep their counters, so releasing those still lets every queue finish.
class TransferEvents {
 public:
  explicit TransferEvents(int ranks) : ranks_(ranks) {}

  static bool stands_in_for(int counter);

  /// Takes back the events of the rank's earlier calls, which every rank must have enqueued.
  void record(const Signal& signal, device::Context& context, device::Queue& queue);
  /// The signal must have been recorded.
  void wait(const Signal& signal, device::Queue& queue);

 private:
  struct Lane {
    std::mutex mutex;
    std::vector<std::uint64_t> values;                   ///< Of the latest call. They rise.
    std::vector<std::unique_ptr<device::Event>> events;  ///< For each of those, and spare ones.
  };

  Lane& lane_of(const Signal& signal);

  std::vector<std::array<Lane, 2>> ranks_;
};

/// For the same threads: makes each download wait for another rank's, about a turn earlier.
///
/// A queue keeps the copy engine for as long as it has downloads ready. Where the link falls
/// behind, one rank would fetch its results while another still lacked its last inputs.
plan::Plan with_downloads_in_turn(plan::Plan plan);

}  // namespace seqweave::runtime
