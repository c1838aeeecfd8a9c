#include "runtime/router/dispatcher.hpp"

#include <algorithm>
#include <atomic>

#include "base/fail.hpp"

namespace seqweave::runtime {

Dispatcher::Dispatcher(const orders::Join& join)
    : context_(device::open_context(join.device)),
      active_(context_->activate()),
      host_(transport::make_host_transport(*context_)),
      board_(host_->open(join.board), join.rank, join.processes, {}),
      fabric_{.ranks = board_.size(), .routes = join.routes},
      memories_(board_.size()),
      transfers_(join.rank, Carrier::Router, fabric_, memories_),
      uncounted_(board_.size()) {
  if (!std::ranges::equal(context_->properties().uuid, join.uuid)) {
    fail<DeviceError>(
        "its {} is another GPU than the rank's; expected CUDA_VISIBLE_DEVICES as it was when the "
        "rank started",
        to_string(join.device));
  }
  for (Lane& lane : lanes_) {
    lane.queue = context_->make_queue();
  }
}

void Dispatcher::open(const orders::Open& order) {
  memories_ = Memories(board_.size());
  const auto direct = transport::make_direct_transport(*context_);
  for (int rank = 0; rank < std::ssize(order.handles); ++rank) {
    const auto& [arena, staging] = order.handles[rank];
    memories_.arenas[rank] = arena ? open_memory_of(rank, arena, *direct, board_) : nullptr;
    memories_.stagings[rank] = staging ? open_memory_of(rank, staging, *host_, board_) : nullptr;
  }
  board_.mark_router_opened();
}

bool Dispatcher::advance() {
  board_.mark_router_awake();
  if (board_.is_released()) {
    jobs_.clear();
  }
  if (jobs_.empty()) {
    return false;
  }
  const orders::Job& job = jobs_.front();
  if (!begun_) {
    begun_ = begin(job);
    return begun_;
  }
  bool advanced = false;
  bool finished = true;
  for (std::size_t index = 0; index < lanes_.size(); ++index) {
    advanced = advance_lane(job, index) || advanced;
    finished = finished && lanes_[index].step == job.lanes[index].size();
  }
  if (finished) {
    signal(job, plan::Lane::Send, kRouted);
    jobs_.pop_front();
    begun_ = false;
  }
  return advanced || finished;
}

bool Dispatcher::begin(const orders::Job& job) {
  const bool is_gated = job.gating.needs_bytes > 0;
  // Once all near ranks have finished the previous call, their memories are free, and the rank's
  // own queues have stopped writing these lanes' counters.
  for (int rank = 0; rank < board_.size(); ++rank) {
    const Signal needs = {rank, static_cast<int>(plan::Lane::Compute), kNeedsWritten};
    if (board_.is_near(rank) &&
        (board_.reached(rank, kCallCounter) < job.call - 1 || (is_gated && !reached(job, needs)))) {
      return false;
    }
  }
  transfers_.begin_call(job.gating,
                        is_gated ? board_.carried(board_.rank(), Carrier::Router) : uncounted_);
  for (Lane& lane : lanes_) {
    lane.step = 0;
  }
  return true;
}

bool Dispatcher::advance_lane(const orders::Job& job, std::size_t index) {
  Lane& lane = lanes_[index];
  if (lane.step == job.lanes[index].size()) {
    return false;
  }
  const orders::Step& step = job.lanes[index][lane.step];
  if (!lane.copying) {
    lane.copying = std::ranges::all_of(step.waits, [&](auto& wait) { return reached(job, wait); });
    if (lane.copying) {
      transfers_.enqueue(step.transfers, *lane.queue);
      transfers_.enqueue(step.series, *lane.queue);
    }
    return lane.copying;
  }
  if (!context_->has_finished(*lane.queue)) {
    return false;
  }
  if (step.sequence != 0) {
    signal(job, orders::kRoutedLanes[index], step.sequence);
  }
  lane.copying = false;
  ++lane.step;
  return true;
}

bool Dispatcher::reached(const orders::Job& job, const Signal& signal) const {
  return board_.reached(signal.rank, signal.counter) >= job.call * kSignalsPerCall + signal.value;
}

void Dispatcher::signal(const orders::Job& job, plan::Lane lane, std::uint64_t sequence) {
  std::atomic_ref(*board_.flag(board_.rank(), static_cast<int>(lane)))
      .store(job.call * kSignalsPerCall + sequence, std::memory_order_release);
}

}  // namespace seqweave::runtime
