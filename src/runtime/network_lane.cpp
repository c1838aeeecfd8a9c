#include "runtime/network_lane.hpp"

#include <bitset>

#include "base/limits.hpp"

namespace seqweave::runtime {

static_assert(kCounters <= transport::PutNetwork::kChannels);

NetworkLane::NetworkLane(device::Context& context, Membership& membership,
                         const Workspace& workspace)
    : membership_(membership),
      workspace_(workspace),
      queue_(context.make_queue()),
      herald_(membership.puts ? context.make_queue() : nullptr) {}

void NetworkLane::await_own(device::Queue& waiting, int counter, std::uint64_t value) {
  const device::FlagValue flag = {membership_.board.flag(membership_.board.rank(), counter), value};
  waiting.wait(std::span(&flag, 1));
}

void NetworkLane::begin_call(const Program& program, std::uint64_t call) {
  base_ = call * kSignalsPerCall;
  moved_ = {0, program.bytes_put_here};
  await_own(*queue_, kCallCounter, call - 1);
  if (!program.putters.empty()) {
    await_own(*herald_, kCallCounter, call - 1);
    membership_.puts->signal(program.putters, kCallCounter, base_ + kArenaFree, *herald_);
  }
}

void NetworkLane::exchange(const Exchange& exchange) {
  const auto message = [&](int peer, plan::Address rows, std::int64_t bytes) {
    return Message{peer,
                   {workspace_.arena_memory(), workspace_.resolve(rows)},
                   static_cast<std::size_t>(bytes)};
  };
  for (const Transfer& transfer : exchange.transfers) {
    if (transfer.to.space() == plan::Space::Wire) {
      sends_.push_back(message(transfer.to.receiver(), transfer.from, transfer.bytes));
      moved_.first += transfer.bytes;
    } else {
      receives_.push_back(message(transfer.from.rank(), transfer.to, transfer.bytes));
      moved_.second += transfer.bytes;
    }
  }
  membership_.messages->exchange(sends_, receives_, base_ + exchange.batch, *queue_);
  sends_.clear();
  receives_.clear();
}

void NetworkLane::warn_target_nodes(std::span<const Transfer> transfers) {
  const std::vector<int>& nodes = membership_.fabric.nodes;
  std::bitset<kMaxRanks> targets;
  for (const Transfer& transfer : transfers) {
    targets.set(nodes[transfer.to.rank()]);
  }
  warned_.clear();
  for (int rank = 0; rank < membership_.board.size(); ++rank) {
    if (targets[nodes[rank]] && !membership_.board.is_near(rank)) {
      warned_.push_back(rank);
    }
  }
  if (!warned_.empty()) {
    membership_.puts->warn(warned_, *queue_);
  }
}

void NetworkLane::put(std::span<const Transfer> transfers) {
  warn_target_nodes(transfers);
  for (const Transfer& transfer : transfers) {
    membership_.puts->put(transfer.to.rank(), transfer.to.offset_bytes(),
                          transfer.from.offset_bytes(), transfer.bytes, *queue_);
    moved_.first += transfer.bytes;
  }
  membership_.puts->complete_puts(*queue_);
}

void NetworkLane::wait(device::Queue& waiting, std::span<const Signal> far_signals) {
  for (const Signal& signal : far_signals) {
    membership_.puts->wait(signal.rank, signal.counter, base_ + signal.value, waiting);
  }
  if (!far_signals.empty()) {
    membership_.puts->heed(waiting);
  }
}

void NetworkLane::announce(const Instruction& instruction) {
  if (instruction.far_listeners.empty()) {
    return;
  }
  const int counter = static_cast<int>(instruction.lane);
  const std::uint64_t value = base_ + instruction.sequence;
  const bool own_lane = instruction.lane == plan::Lane::Network;
  if (!own_lane) {
    await_own(*herald_, counter, value);
  }
  membership_.puts->signal(instruction.far_listeners, counter, value,
                           own_lane ? *queue_ : *herald_);
}

void NetworkLane::end_call(device::Queue& compute) {
  if (membership_.puts) {
    membership_.puts->heed(compute);
  }
}

void NetworkLane::synchronize() {
  queue_->synchronize();
  if (herald_) {
    herald_->synchronize();
  }
  membership_.network()->trim();
}

}  // namespace seqweave::runtime
