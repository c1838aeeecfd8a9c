#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "runtime/program.hpp"
#include "runtime/workspace.hpp"

namespace seqweave::runtime {

/// Enqueues what a program does over the network: its messages, or its puts and far signals.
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

  void synchronize();

  /// Sent and received in the latest call.
  std::pair<std::int64_t, std::int64_t> bytes_moved() const { return moved_; }

 private:
  void await_own(device::Queue& waiting, int counter, std::uint64_t value);

  Membership& membership_;
  const Workspace& workspace_;
  std::unique_ptr<device::Queue> queue_;
  /// A far signal waits for the rank's puts in flight, which must not hold up the other lanes.
  std::unique_ptr<device::Queue> herald_;
  std::uint64_t base_ = 0;
  std::pair<std::int64_t, std::int64_t> moved_;
  std::vector<Message> sends_;
  std::vector<Message> receives_;
};

}  // namespace seqweave::runtime
