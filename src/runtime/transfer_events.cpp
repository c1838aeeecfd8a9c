#include "runtime/transfer_events.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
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

plan::Plan with_downloads_in_turn(plan::Plan plan) {
  // A stricter order leaves the engine idle: by 4% of the call, if each waits for the one before.
  constexpr int kLeastTurn = 8;
  // Downloads come rank by rank, so one short of whole turns is the next rank's.
  const std::size_t lag = ceil_div(kLeastTurn, plan.ranks()) * plan.ranks() - 1;
  std::vector<std::int32_t> downloads;
  for (std::int32_t index = 0; index < std::ssize(plan.operations); ++index) {
    plan::Operation& operation = plan.operations[index];
    if (operation.lane != plan::Lane::Receive) {
      continue;
    }
    if (downloads.size() >= lag) {
      const std::int32_t earlier = downloads[downloads.size() - lag];
      if (plan.operations[earlier].rank != operation.rank) {
        operation.after.push_back(earlier);
      }
    }
    downloads.push_back(index);
  }
  return plan;
}

}  // namespace seqweave::runtime
