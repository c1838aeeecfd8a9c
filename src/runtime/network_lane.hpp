#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "runtime/program.hpp"
#include "runtime/workspace.hpp"

namespace seqweave::runtime {

/// Enqueues what a program does over the network: its messages, or its puts and far signals.
///
/// Released queues move wrong rows, and a node may not hear of that in time from the courier. So
/// the news goes with the rows. A message network sees to that itself. With puts, a rank warns its
/// listeners with each signal, and they heed that after each wait. A released rank may also put too
/// early, over rows that are in use and that any rank of that node may come to depend on. So it
/// first warns all of them, and each heeds that before it signals and before it ends a call.
class NetworkLane {
 public:
  NetworkLane(device::Context& context, Membership& membership, const Workspace& workspace);

  device::Queue& queue() { return *queue_; }

  /// `call` counts from 1.
  void begin_call(const Program& program, std::uint64_t call);

  void exchange(const Exchange& exchange);
  void put(std::span<const Transfer> transfers);
  void wait(device::Queue& waiting, std::span<const Signal> far_signals);
  /// Passes the instruction's signal, which has been enqueued, on to its far listeners.
  void announce(const Instruction& instruction);
  /// Comes after the compute lane's last wait.
  void end_call(device::Queue& compute);

  /// Waits until the lane is idle, and frees the network's buffers.
  void synchronize();

  /// Sent and received in the latest call.
  std::pair<std::int64_t, std::int64_t> bytes_moved() const { return moved_; }

 private:
  void await_own(device::Queue& waiting, int counter, std::uint64_t value);
  void warn_target_nodes(std::span<const Transfer> transfers);

  Membership& membership_;
  const Workspace& workspace_;
  std::unique_ptr<device::Queue> queue_;
  /// A far signal waits for the rank's puts in flight, which must not hold up the other lanes.
  std::unique_ptr<device::Queue> herald_;
  std::uint64_t base_ = 0;
  std::pair<std::int64_t, std::int64_t> moved_;
  std::vector<Message> sends_;
  std::vector<Message> receives_;
  std::vector<int> warned_;
};

}  // namespace seqweave::runtime
