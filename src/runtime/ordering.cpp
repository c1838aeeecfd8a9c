#include "runtime/ordering.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

namespace seqweave::runtime {
namespace {

/// An operation's place in the plan rises along every lane, so it serves as its sequence.
Signal signal_of(const plan::Plan& plan, std::size_t index) {
  const plan::Operation& operation = plan.operations[index];
  return {operation.rank, static_cast<int>(operation.lane), kNeedsWritten + 1 + index};
}

Waits waits_for(std::span<const std::int32_t> earlier, const plan::Plan& plan, int rank) {
  Waits waits;
  for (const std::int32_t index : earlier) {
    const Signal signal = signal_of(plan, index);
    const Route route = signal.rank == rank ? Route::Direct : plan.fabric.route(signal.rank, rank);
    // A receive waits for its send by itself.
    if (route != Route::Message) {
      (route == Route::Put ? waits.far : waits.near).push_back(signal);
    }
  }
  return waits;
}

/// For each of the rank's operations that something waits for, the ranks that do.
std::map<std::int32_t, std::set<int>> find_listeners(const plan::Plan& plan, int rank) {
  std::map<std::int32_t, std::set<int>> listeners;
  const auto note = [&](std::span<const std::int32_t> earlier, int listener) {
    for (const std::int32_t index : earlier) {
      if (plan.operations[index].rank == rank) {
        listeners[index].insert(listener);
      }
    }
  };
  for (const plan::Operation& operation : plan.operations) {
    note(operation.after, operation.rank);
  }
  for (int listener = 0; listener < plan.ranks(); ++listener) {
    note(plan.ends[listener], listener);
  }
  return listeners;
}

/// Null unless the operation puts rows into other ranks' arenas.
const plan::Copy* puts_of(const plan::Operation& operation) {
  const auto* const copy = std::get_if<plan::Copy>(&operation.action);
  return operation.lane == plan::Lane::Network && copy->batch < 0 ? copy : nullptr;
}

void find_putters(Program& program, const plan::Plan& plan, int rank) {
  std::set<int> putters;
  for (const plan::Operation& operation : plan.operations) {
    const plan::Copy* const puts = puts_of(operation);
    for (const plan::CopyRun& run :
         puts != nullptr ? puts->runs : std::span<const plan::CopyRun>()) {
      if (run.to.rank() == rank) {
        putters.insert(operation.rank);
        program.bytes_put_here += run.rows * row_bytes(plan.shape, run.kind);
      }
    }
  }
  program.putters.assign(putters.begin(), putters.end());
}

struct Ordered {
  Instruction instruction;
  std::uint64_t turn = 0;  ///< Its place in one order in which all ranks enqueue.
};

/// Sends that started before the receives of their batch could wait for each other in a circle.
void join_batches(std::vector<Ordered>& all) {
  std::vector<Ordered> joined;
  for (Ordered& ordered : all) {
    const Instruction& next = ordered.instruction;
    Instruction* const last = joined.empty() ? nullptr : &joined.back().instruction;
    const auto* const more = std::get_if<Exchange>(&next.work);
    auto* const exchange = last == nullptr ? nullptr : std::get_if<Exchange>(&last->work);
    if (more == nullptr || exchange == nullptr || more->batch != exchange->batch) {
      joined.push_back(std::move(ordered));
      continue;
    }
    std::ranges::copy(more->transfers, std::back_inserter(exchange->transfers));
    std::ranges::copy(next.waits.near, std::back_inserter(last->waits.near));
    last->sequence = std::max(last->sequence, next.sequence);
  }
  all = std::move(joined);
}

/// Moves each kernel up to the last operation that it waits for. Otherwise the multiprocessors
/// would idle while the host enqueues the transfers of later steps. Dependencies still point
/// backwards.
void enqueue_kernels_early(std::vector<Ordered>& all) {
  std::uint64_t latest = 0;
  for (auto& [instruction, turn] : all) {
    if (instruction.lane == plan::Lane::Compute) {
      for (const auto* waits : {&instruction.waits.near, &instruction.waits.far}) {
        for (const Signal& signal : *waits) {
          latest = std::max(latest, signal.value);
        }
      }
      turn = latest;
    }
  }
  std::ranges::stable_sort(all, {}, &Ordered::turn);
}

}  // namespace

void add_ordering(Program& program, const plan::Plan& plan, int rank, bool is_synchronous) {
  const auto listeners = find_listeners(plan, rank);
  std::set<int> put_to;
  bool has_uploaded = false;
  std::vector<Ordered> all;
  auto instruction = program.instructions.begin();
  for (std::int32_t index = 0; index < std::ssize(plan.operations); ++index) {
    const plan::Operation& operation = plan.operations[index];
    if (operation.rank != rank) {
      continue;
    }
    instruction->waits = waits_for(operation.after, plan, rank);
    if (std::holds_alternative<std::vector<Upload>>(instruction->work) &&
        !std::exchange(has_uploaded, true)) {
      instruction->waits.near.push_back({rank, static_cast<int>(plan::Lane::Compute), kStarted});
    }
    if (const plan::Copy* const puts = puts_of(operation)) {
      for (const plan::CopyRun& run : puts->runs) {
        if (put_to.insert(run.to.rank()).second) {
          instruction->waits.far.push_back({run.to.rank(), kCallCounter, kArenaFree});
        }
      }
    }
    if (const auto found = listeners.find(index); found != listeners.end()) {
      instruction->sequence = signal_of(plan, index).value;
      std::ranges::copy_if(
          found->second, std::back_inserter(instruction->far_listeners), [&](int listener) {
            return listener != rank && plan.fabric.route(rank, listener) == Route::Put;
          });
    }
    all.push_back({std::move(*instruction++), signal_of(plan, index).value});
  }
  program.ends = waits_for(plan.ends[rank], plan, rank);
  find_putters(program, plan, rank);
  join_batches(all);
  if (!is_synchronous) {
    enqueue_kernels_early(all);
  }
  program.instructions.clear();
  for (Ordered& ordered : all) {
    program.instructions.push_back(std::move(ordered.instruction));
  }
}

}  // namespace seqweave::runtime
