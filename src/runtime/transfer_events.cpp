#include "runtime/transfer_events.hpp"

#include <algorithm>

#include "runtime/program.hpp"

namespace seqweave::runtime {

bool TransferEvents::stands_in_for(int counter) {
  return counter == static_cast<int>(plan::Lane::Send) ||
         counter == static_cast<int>(plan::Lane::Receive);
}

TransferEvents::Lane& TransferEvents::lane_of(const Signal& signal) {
  return ranks_[signal.rank][signal.counter == static_cast<int>(plan::Lane::Send) ? 0 : 1];
}

void TransferEvents::record(const Signal& signal, device::Context& context, device::Queue& queue) {
  Lane& lane = lane_of(signal);
  std::unique_lock lock(lane.mutex);
  if (!lane.values.empty() &&
      lane.values.back() / kSignalsPerCall != signal.value / kSignalsPerCall) {
    lane.values.clear();
  }
  if (lane.events.size() == lane.values.size()) {
    lane.events.push_back(context.make_event());
  }
  device::Event& event = *lane.events[lane.values.size()];
  lane.values.push_back(signal.value);
  lock.unlock();
  queue.record(event);
}

void TransferEvents::wait(const Signal& signal, device::Queue& queue) {
  Lane& lane = lane_of(signal);
  std::unique_lock lock(lane.mutex);
  const auto index = std::ranges::lower_bound(lane.values, signal.value) - lane.values.begin();
  const device::Event& event = *lane.events.at(index);
  lock.unlock();
  queue.wait(event);
}

}  // namespace seqweave::runtime
