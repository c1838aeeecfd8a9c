#include <algorithm>

#include "base/byte_map.hpp"
#include "base/fail.hpp"
#include "verify/accesses.hpp"
#include "verify/verify.hpp"

namespace seqweave::verify {
namespace {

/// For each lane of each rank, the last of its operations that is known to have finished.
using Clock = std::vector<std::int32_t>;

struct History {
  std::int32_t writer = -1;
  std::vector<std::int32_t> readers;
};

}  // namespace

void check_races(const plan::Plan& plan) {
  const auto lane_of = [&](std::int32_t index) {
    return plan.operations[index].rank * plan::kLanes +
           static_cast<int>(plan.operations[index].lane);
  };
  const std::size_t lanes = static_cast<std::size_t>(plan.ranks()) * plan::kLanes;
  std::vector<Clock> lane_clocks(lanes, Clock(lanes, -1));
  std::vector<Clock> finished;
  ByteMap<History> histories;
  const auto wait_for = [&](const std::vector<std::int32_t>& operations, Clock& clock) {
    for (const std::int32_t earlier : operations) {
      std::ranges::transform(clock, finished[earlier], clock.begin(), std::ranges::max);
    }
  };
  // For each rank, the operations that it runs or that write to its memory.
  std::vector<Clock> involved(plan.ranks(), Clock(lanes, -1));

  for (std::int32_t index = 0; index < std::ssize(plan.operations); ++index) {
    const plan::Operation& operation = plan.operations[index];
    Clock& clock = lane_clocks[lane_of(index)];
    wait_for(operation.after, clock);
    // An operation's own accesses are in no order, so they race with each other too.
    const auto require_finished = [&](std::int32_t other, const Access& access) {
      if (other >= 0 && other > clock[lane_of(other)]) {
        fail<PlanError>("race: operation {} {} {} with no order against operation {}", index,
                        access.writes ? "writes" : "reads", to_text(access.address), other);
      }
    };
    for_each_access(operation, [&](const Access& access) {
      const ByteRange bytes = access.address.span(access.rows * row_bytes(plan.shape, access.kind));
      histories.visit(bytes, [&](ByteRange, History& history) {
        require_finished(history.writer, access);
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
        involved[access.address.rank()][lane_of(index)] = index;
      }
    });
    clock[lane_of(index)] = index;
    finished.push_back(clock);
    involved[operation.rank][lane_of(index)] = index;
  }

  for (int rank = 0; rank < plan.ranks(); ++rank) {
    Clock& clock = lane_clocks[rank * plan::kLanes + static_cast<int>(plan::Lane::Compute)];
    wait_for(plan.ends[rank], clock);
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      if (involved[rank][lane] > clock[lane]) {
        fail<PlanError>("race: rank {} can start its next call before operation {} has finished",
                        rank, involved[rank][lane]);
      }
    }
  }
}

}  // namespace seqweave::verify
