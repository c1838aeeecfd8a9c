#pragma once

#include <deque>
#include <memory>

#include "runtime/router/orders.hpp"

namespace seqweave::runtime {

/// The router's work: it runs a rank's send and receive lanes from the host.
///
/// Its queues get copies that can start at once, and nothing else. A stream's waits and signals
/// would need a time slice of a GPU on which the rank's process is computing.
class Dispatcher {
 public:
  explicit Dispatcher(const orders::Join& join);

  void open(const orders::Open& order);
  void add(orders::Job job) { jobs_.push_back(std::move(job)); }

  /// Does what can be done without waiting. False if that was nothing.
  bool advance();
  bool has_jobs() const { return !jobs_.empty(); }

 private:
  struct Lane {
    std::unique_ptr<device::Queue> queue;
    std::size_t step = 0;  ///< The first that has not ended.
    bool copying = false;
  };

  bool begin(const orders::Job& job);
  bool advance_lane(const orders::Job& job, std::size_t index);
  bool reached(const orders::Job& job, const Signal& signal) const;
  void signal(const orders::Job& job, plan::Lane lane, std::uint64_t sequence);

  std::unique_ptr<device::Context> context_;
  device::Guard active_;
  std::unique_ptr<transport::Transport> host_;
  Board board_;
  Fabric fabric_;
  Memories memories_;
  Transfers transfers_;
  /// Takes the bytes of calls without gates, which the rank counts.
  std::vector<Carried> uncounted_;
  std::array<Lane, orders::kRoutedLanes.size()> lanes_;
  std::deque<orders::Job> jobs_;
  bool begun_ = false;  ///< Whether the first of them has.
};

}  // namespace seqweave::runtime
