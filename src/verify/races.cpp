#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "verify/accesses.hpp"
#include "verify/byte_map.hpp"
#include "verify/verify.hpp"

namespace seqweave::verify {
namespace {

/// For each lane of each rank, the last of its operations that is known to have finished.
using Clock = std::vector<std::int32_t>;

struct History {
  std::int32_t writer = -1;
  std::vector<std::int32_t> readers;
};

/// What the lanes and the dependencies put before each operation, for a walk through the plan.
class Order {
 public:
  explicit Order(const plan::Plan& plan) : plan_(plan), clocks_(lanes(), Clock(lanes(), -1)) {}

  std::size_t lanes() const { return static_cast<std::size_t>(plan_.ranks()) * plan::kLanes; }
  int lane_of(std::int32_t index) const {
    const plan::Operation& operation = plan_.operations[index];
    return operation.rank * plan::kLanes + static_cast<int>(operation.lane);
  }

  /// Starts the next operation of the plan, once the last of its lane has finished.
  void start(std::int32_t index) {
    const int lane = lane_of(index);
    previous_.push_back(clocks_[lane][lane]);
    wait(lane, plan_.operations[index].after);
  }
  void finish(std::int32_t index) { clocks_[lane_of(index)][lane_of(index)] = index; }

  void wait(int lane, const std::vector<std::int32_t>& operations) {
    for (const std::int32_t earlier : operations) {
      // That one message has arrived says nothing of the others that its operation sends.
      if (can_signal(plan_, earlier, lane / plan::kLanes)) {
        std::int32_t& known = clocks_[lane][lane_of(earlier)];
        known = std::max(known, earlier);
      }
    }
  }

  /// Whether `other` has finished by the time that a lane has reached. Nearly always the lane has
  /// waited for it itself, so other lanes' waits are followed only on demand.
  bool has_finished(std::int32_t other, int lane) {
    Clock& clock = clocks_[lane];
    if (other <= clock[lane_of(other)]) {
      return true;
    }
    std::set<std::int32_t> finished(clock.begin(), clock.end());
    while (!finished.empty() && *finished.rbegin() >= other) {
      const std::int32_t last = finished.extract(std::prev(finished.end())).value();
      clock[lane_of(last)] = std::max(clock[lane_of(last)], last);
      if (lane_of(last) == lane_of(other)) {
        return true;
      }
      finished.insert(previous_[last]);
      for (const std::int32_t earlier : plan_.operations[last].after) {
        if (can_signal(plan_, earlier, plan_.operations[last].rank)) {
          finished.insert(earlier);
        }
      }
    }
    return false;
  }

 private:
  const plan::Plan& plan_;
  std::vector<Clock> clocks_;           ///< By lane.
  std::vector<std::int32_t> previous_;  ///< By operation: the one before it in its lane.
};

}  // namespace

void check_races(const plan::Plan& plan) {
  Order order(plan);
  ByteMap<History> histories;
  // For each rank, the operations that it runs or that write to its memory.
  std::vector<Clock> involved(plan.ranks(), Clock(order.lanes(), -1));

  for (std::int32_t index = 0; index < std::ssize(plan.operations); ++index) {
    const plan::Operation& operation = plan.operations[index];
    const int lane = order.lane_of(index);
    order.start(index);
    // The accesses of one operation, or of one batch, are in no order, so they race too.
    const std::int32_t batch = batch_of(operation);
    const auto require_finished = [&](std::int32_t other, const Access& access) {
      if (other >= 0 && (!order.has_finished(other, lane) ||
                         (batch >= 0 && batch == batch_of(plan.operations[other])))) {
        fail<PlanError>("race: operation {} {} {} with no order against operation {}", index,
                        access.writes ? "writes" : "reads", to_text(access.address), other);
      }
    };
    for_each_access(plan.shape, operation, [&](const Access& access) {
      if (access.address.space() == plan::Space::Wire) {
        return;
      }
      const ByteRange bytes = access.address.span(access.rows * row_bytes(plan.shape, access.kind));
      histories.visit(bytes, [&](ByteRange, History& history) {
        // Each reader was shown to follow the writer.
        if (!access.writes || history.readers.empty()) {
          require_finished(history.writer, access);
        }
        if (access.writes) {
          for (const std::int32_t reader : history.readers) {
            require_finished(reader, access);
          }
        } else if (history.readers.empty() || history.readers.back() != index) {
          history.readers.push_back(index);
        }
      });
      if (access.writes) {
        histories.assign(bytes, {.writer = index, .readers = {}});
        involved[access.address.rank()][lane] = index;
      }
    });
    order.finish(index);
    involved[operation.rank][lane] = index;
  }

  for (int rank = 0; rank < plan.ranks(); ++rank) {
    const int compute = rank * plan::kLanes + static_cast<int>(plan::Lane::Compute);
    order.wait(compute, plan.ends[rank]);
    for (const std::int32_t last : involved[rank]) {
      if (last >= 0 && !order.has_finished(last, compute)) {
        fail<PlanError>("race: rank {} can start its next call before operation {} has finished",
                        rank, last);
      }
    }
  }
}

}  // namespace seqweave::verify
