#include "runtime/executor.hpp"

#include <atomic>

#include "base/log.hpp"
#include "device/trace.hpp"
#include "seqweave/error.hpp"

namespace seqweave::runtime {
namespace {

using plan::Lane;
using plan::Space;

constexpr int kCompute = static_cast<int>(Lane::Compute);
constexpr int kSend = static_cast<int>(Lane::Send);
constexpr int kReceive = static_cast<int>(Lane::Receive);
constexpr int kNetwork = static_cast<int>(Lane::Network);
constexpr std::array<const char*, plan::kLanes> kLaneNames = {"compute", "send", "receive",
                                                              "network"};

bool has_neighbours(const Membership& membership) {
  const Board& board = membership.board;
  return std::ranges::count(board.processes(), Board::kFar) + 1 < board.size() &&
         (membership.fabric.has(Route::Direct) || membership.fabric.has(Route::Staged));
}

/// Those of this process that have peers.
std::atomic<int>& executors_with_peers() {
  static std::atomic<int> count = 0;
  return count;
}

Gating gating_of(const Program& program) {
  return {program.needs_bytes, program.shape.key_blocks, program.shape.key_block_size,
          row_bytes(program.shape, plan::wire_kind(program.shape))};
}

}  // namespace

Executor::Executor(device::Context& context, Membership& membership, Kernels kernels,
                   bool own_compute_queue)
    : context_(context),
      membership_(membership),
      board_(membership.board),
      kernels_(std::move(kernels)),
      has_neighbours_(has_neighbours(membership)),
      workspace_(context, membership, has_neighbours_ && membership.allows_router),
      transfers_(board_.rank(), Carrier::Rank, membership.fabric, workspace_.memories()),
      inputs_ready_(context.make_event()),
      last_run_(context.make_event()),
      uncounted_(board_.size()) {
  if (has_neighbours_ && membership.allows_router) {
    router_.emplace(context, membership, workspace_);
  }
  if (own_compute_queue) {
    queues_[kCompute] = context.make_queue();
  }
  if (board_.size() > 1) {
    ++executors_with_peers();
    counted_in_process_ = {&executors_with_peers(), [](std::atomic<int>* count) { --*count; }};
    queues_[kSend] = context.make_queue();
    queues_[kReceive] = context.make_queue();
    if (context.properties().device.kind == DeviceKind::Cuda || router_) {
      watchdog_.emplace(board_, membership.network(), router_ ? &*router_ : nullptr);
    }
  }
  if (membership.network() != nullptr) {
    network_.emplace(context, membership, workspace_);
  }
  for (int rank = 0; rank < board_.size(); ++rank) {
    if (board_.is_near(rank)) {
      previous_call_.push_back({rank, kCallCounter, 0});
    }
  }
}

Executor::~Executor() {
  try {
    drain();
  } catch (const Error& error) {
    board_.report_raised(error.what());
    release_if_device_failed();
  }
}

void Executor::release_if_device_failed() {
  const bool has_calls_left =
      board_.size() > 1 && board_.reached(board_.rank(), kCallCounter) < calls_;
  if (has_calls_left && context_.has_failed()) {
    board_.mark_released();
  }
}

bool Executor::has_process_to_itself() { return executors_with_peers() <= 1; }

void Executor::begin(device::Queue& caller) {
  if (queues_[kCompute]) {
    caller.record(*inputs_ready_);
  }
}

int Executor::processors(const device::Queue& caller) const {
  const int reserved = network_ ? membership_.network()->processors() : 0;
  return std::max(1, (queues_[kCompute] ? *queues_[kCompute] : caller).processors() - reserved);
}

Program Executor::compile(const Problem& problem, const plan::Plan& plan,
                          const device::Queue& caller) {
  const auto own_part = [&](const plan::Plan& whole) {
    return runtime::compile(problem, whole, board_.rank(), context_, kernels_, processors(caller));
  };
  const bool has_gates = plan.needs_bytes > 0;
  Program program =
      membership_.events && !has_gates ? own_part(with_downloads_in_turn(plan)) : own_part(plan);
  if (routes(has_gates)) {
    program.job = encode_job(program, has_gates ? gating_of(program) : Gating{});
  }
  return program;
}

void Executor::run(Program& program, const Call& call, device::Queue& caller, Pace pace) {
  if (!workspace_.fits(program.footprints)) {
    vacate_workspace();
    workspace_.grow(program.footprints);
    log(board_.rank(), "the workspace now has {} bytes on the device and {} on the host",
        workspace_.own().arena_bytes, workspace_.own().staging_bytes);
  }
  device::Queue& compute = queues_[kCompute] ? *queues_[kCompute] : caller;
  program.tables.load(context_, compute);
  if (&compute != &caller) {
    compute.wait(*inputs_ready_);
  }
  // The previous call may have come on another stream, and it used the same arena.
  compute.wait(*last_run_);
  last_run_ = program.last_run;
  ++calls_;
  gated_ = program.needs_bytes > 0 && has_neighbours_;
  pace_ = gated_ || context_.is_synchronous() || membership_.events ? Pace::InStep : pace;

  // Even a call that is given up half-way has work in flight on the caller's tensors.
  const auto close_call = [&] {
    if (board_.size() > 1) {
      kernels_.rows->spoil_if(
          board_.released(),
          {call[Space::Output], call[Space::Lse], call[Space::TextOutput], call[Space::TextLse]},
          compute);
      signal(compute, kCallCounter, calls_);
    }
    compute.record(*last_run_);
    if (&compute != &caller) {
      caller.wait(*last_run_);
    }
  };
  try {
    open_call(program, compute);
    share_needs(call, compute);
    enqueue(program, call, compute);
  } catch (...) {
    // This comes first: a driver that is cleaning up after a dead rank may hold up the launches.
    board_.report_exception();
    if (board_.size() > 1 && (network_ || is_routed() || pace_ == Pace::Free)) {
      // Other ranks' queues may already wait for what this one will now never do.
      board_.mark_released();
    }
    close_call();
    throw;
  }
  close_call();
  if (call.counts) {
    counted_ = {calls_, gated_};
    if (network_) {
      counted_.network_bytes = network_->bytes_moved();
    }
  }
}

void Executor::open_call(Program& program, device::Queue& compute) {
  if (board_.size() == 1) {
    return;
  }
  if (is_routed()) {
    router_->route(program.job, calls_);
  }
  signal(compute, kCompute, calls_ * kSignalsPerCall + kStarted);
  if (pace_ == Pace::Free) {
    // A rank that fails to plan, to allocate or to start its router then still makes the others
    // raise in this call.
    for (const Signal& near : previous_call_) {
      board_.await_enqueued({near.rank, kCompute, calls_ * kSignalsPerCall + kStarted});
    }
  }
  if (!is_routed()) {
    // Sending overwrites what peers may still be using: their arenas and this rank's staging
    // memory.
    wait(*queues_[kSend], previous_call_, calls_ - 1);
    const Signal own = {board_.rank(), kCallCounter, 0};
    wait(*queues_[kReceive], std::span(&own, 1), calls_ - 1);
  }
  if (network_) {
    network_->begin_call(program, calls_);
  }
}

void Executor::share_needs(const Call& call, device::Queue& compute) {
  if (!gated_) {
    return;
  }
  const std::uint64_t written = calls_ * kSignalsPerCall + kNeedsWritten;
  wait(compute, previous_call_, calls_ - 1);
  std::byte* const needs = workspace_.resolve({board_.rank(), Space::Staging, 0});
  kernels_.prediction->find_needs(call[Space::MaskRows], reinterpret_cast<std::uint8_t*>(needs),
                                  compute);
  signal(compute, kCompute, written);
  for (const Signal& near : previous_call_) {
    const Signal needs_written = {near.rank, kCompute, written};
    if (router_) {
      board_.await_enqueued(needs_written);
    } else {
      board_.await_reached(needs_written, "find which keys it needs");
    }
  }
}

void Executor::enqueue(const Program& program, const Call& call, device::Queue& compute) {
  const kernels::AttentionTensors attention_tensors = bind_attention(program, call, workspace_);
  const kernels::RowMemory row_memory = bind_rows(program, call, workspace_);
  const std::uint64_t base = calls_ * kSignalsPerCall;
  transfers_.begin_call(gated_ && !router_ ? gating_of(program) : Gating{},
                        call.counts ? board_.carried(board_.rank(), Carrier::Rank) : uncounted_);
  for (const Instruction& instruction : program.instructions) {
    const int lane = static_cast<int>(instruction.lane);
    if (is_routed() && (lane == kSend || lane == kReceive)) {
      leave_to_router(instruction);
      continue;
    }
    const device::TraceRange range(kLaneNames[lane]);
    device::Queue& queue = lane == kCompute ? compute : transfer_queue(lane);
    wait(queue, instruction.waits);
    if (const auto* exchange = std::get_if<Exchange>(&instruction.work)) {
      network_->exchange(*exchange);
    } else if (const auto* transfers = std::get_if<std::vector<Transfer>>(&instruction.work)) {
      lane == kNetwork ? network_->put(*transfers) : transfers_.enqueue(*transfers, queue);
    } else if (const auto* uploads = std::get_if<std::vector<Upload>>(&instruction.work)) {
      bind_uploads(*uploads, call, workspace_, uploads_);
      queue.gather(uploads_);
    } else if (const auto* rows =
                   std::get_if<std::unique_ptr<kernels::RowLaunch>>(&instruction.work)) {
      (*rows)->run(row_memory, queue);
    } else {
      std::get<std::unique_ptr<kernels::AttentionLaunch>>(instruction.work)
          ->run(attention_tensors, queue);
    }
    if (!instruction.series.empty()) {
      transfers_.enqueue(instruction.series, queue);
    }
    if (instruction.sequence != 0) {
      signal(queue, lane, base + instruction.sequence);
    }
    if (network_) {
      network_->announce(instruction);
    }
  }
  wait(compute, program.ends);
  if (network_) {
    network_->end_call(compute);
  }
  if (is_routed()) {
    board_.mark_enqueued(kSend, base + kRouted);
    const Signal routed = {board_.rank(), kSend, kRouted};
    wait(compute, std::span(&routed, 1), base);
  }
}

void Executor::leave_to_router(const Instruction& instruction) {
  const std::uint64_t base = calls_ * kSignalsPerCall;
  if (pace_ == Pace::InStep) {
    for (const Signal& signal : instruction.waits.near) {
      board_.await_enqueued({signal.rank, signal.counter, base + signal.value});
    }
  }
  if (!gated_) {
    transfers_.count(std::get<std::vector<Transfer>>(instruction.work), instruction.series);
  }
  if (instruction.sequence != 0) {
    board_.mark_enqueued(static_cast<int>(instruction.lane), base + instruction.sequence);
  }
}

bool Executor::uses_event(int counter) const {
  return membership_.events && !gated_ && TransferEvents::stands_in_for(counter);
}

device::Queue& Executor::transfer_queue(int lane) {
  return lane == kNetwork ? network_->queue() : *queues_[lane];
}

void Executor::wait(device::Queue& queue, const Waits& waits) {
  wait(queue, waits.near, calls_ * kSignalsPerCall);
  if (network_) {
    network_->wait(queue, waits.far);
  }
}

void Executor::wait(device::Queue& queue, std::span<const Signal> signals, std::uint64_t base) {
  flags_.clear();
  for (const Signal& signal : signals) {
    const std::uint64_t value = base + signal.value;
    if (pace_ == Pace::InStep) {
      board_.await_enqueued({signal.rank, signal.counter, value});
    }
    if ((gated_ || is_routed()) && context_.is_synchronous()) {
      // What a router has been given counts as enqueued, but may not be done yet.
      board_.await_reached({signal.rank, signal.counter, value}, "move its rows");
    }
    if (uses_event(signal.counter)) {
      membership_.events->wait({signal.rank, signal.counter, value}, queue);
    } else {
      flags_.push_back({board_.flag(signal.rank, signal.counter), value});
    }
  }
  queue.wait(flags_);
}

void Executor::signal(device::Queue& queue, int counter, std::uint64_t value) {
  if (uses_event(counter)) {
    membership_.events->record({board_.rank(), counter, value}, context_, queue);
  }
  // Writing a counter also hands the copy engine to the next rank. Uploads that wait for nothing
  // would otherwise keep it until the last of them is done.
  if (!uses_event(counter) || counter == kSend) {
    queue.signal({board_.flag(board_.rank(), counter), value});
  }
  board_.mark_enqueued(counter, value);
}

std::pair<std::int64_t, std::int64_t> Executor::bytes_moved() const {
  auto moved = counted_.network_bytes;
  const int self = board_.rank();
  const auto add = [&](int peer, Carrier carrier) {
    const Carried& own = board_.carried(self, carrier)[peer];
    const Carried& peers = board_.carried(peer, carrier)[self];
    moved.first += own.pushed_bytes + peers.pulled_bytes;
    moved.second += own.pulled_bytes + peers.pushed_bytes;
  };
  if (counted_.gated) {
    // The caller's earlier work may take longer than the time-out.
    last_run_->synchronize();
  }
  for (int peer = 0; peer < board_.size(); ++peer) {
    if (peer == self || !board_.is_near(peer)) {
      continue;
    }
    board_.await_enqueued({peer, kCallCounter, counted_.call});
    add(peer, Carrier::Rank);
    if (counted_.gated) {
      board_.await_reached({peer, kCallCounter, counted_.call}, "finish the call");
      add(peer, Carrier::Router);
    }
  }
  if (counted_.gated && board_.is_released()) {
    board_.throw_if_failed();
  }
  return moved;
}

void Executor::release_workspace() {
  vacate_workspace();
  workspace_.release();
}

void Executor::vacate_workspace() {
  drain();
  if (router_) {
    router_->close_workspace();
  }
}

void Executor::drain() {
  last_run_->synchronize();
  if (board_.size() == 1) {
    return;
  }
  const device::Guard watched = watchdog_ ? watchdog_->watch_drain() : nullptr;
  queues_[kSend]->synchronize();
  queues_[kReceive]->synchronize();
  if (network_) {
    network_->synchronize();
  }
}

}  // namespace seqweave::runtime
