#include <map>

#include "base/fail.hpp"
#include "verify/accesses.hpp"
#include "verify/verify.hpp"

// Why batches cannot deadlock: take the first unfinished operation of the plan. If it is no
// message, all that it waits for and all before it in its queue have finished. Otherwise the same
// holds for every operation of its batch, since they stand together and wait for nothing among
// them. So every rank starts its part, and each send meets its receive.

namespace seqweave::verify {
namespace {

using plan::Address;
using plan::Space;

struct Message {
  Address wire;
  std::int64_t bytes;

  bool operator==(const Message&) const = default;
};

/// The messages of one batch in order, by sender and receiver.
using Messages = std::map<std::pair<int, int>, std::vector<Message>>;

bool is_send(const plan::CopyRun& run) { return run.to.space() == Space::Wire; }

void require_signal(const plan::Plan& plan, std::int32_t earlier, int rank) {
  if (!can_signal(plan, earlier, rank)) {
    fail<PlanError>("rank {} waits for operation {} of rank {}, which can only send it messages",
                    rank, earlier, plan.operations[earlier].rank);
  }
}

void require_match(std::int32_t batch, Messages sends, Messages receives) {
  for (const auto& [pair, unused] : receives) {
    sends[pair];
  }
  for (const auto& [pair, sent] : sends) {
    const std::vector<Message>& received = receives[pair];
    const auto [send, receive] = std::ranges::mismatch(sent, received);
    if (send == sent.end() && receive == received.end()) {
      continue;
    }
    const auto describe = [](auto found, const std::vector<Message>& all) {
      return found == all.end() ? std::string("nothing")
                                : fmt::format("{} bytes at {}", found->bytes, to_text(found->wire));
    };
    fail<PlanError>("batch {}: as message {}, rank {} sends {} and rank {} receives {}", batch,
                    send - sent.begin(), pair.first, describe(send, sent), pair.second,
                    describe(receive, received));
  }
}

/// Checks the batch that begins at `first`, and returns where it ends.
std::int32_t check_batch(const plan::Plan& plan, std::int32_t first) {
  const std::int32_t batch = batch_of(plan.operations[first]);
  Messages sends;
  Messages receives;
  std::int32_t index = first;
  for (; index < std::ssize(plan.operations) && batch_of(plan.operations[index]) == batch;
       ++index) {
    const plan::Operation& operation = plan.operations[index];
    for (const plan::CopyRun& run : std::get<plan::Copy>(operation.action).runs) {
      if (is_send(run) == (run.from.space() == Space::Wire) || run.gate) {
        fail<PlanError>("operation {} has a run that is not one whole send or receive", index);
      }
      const Address wire = is_send(run) ? run.to : run.from;
      (is_send(run) ? sends : receives)[{wire.rank(), wire.receiver()}].push_back(
          {wire, run.rows * row_bytes(plan.shape, run.kind)});
    }
    for (const std::int32_t earlier : operation.after) {
      const int peer = plan.operations[earlier].rank;
      // A receive may name its send: the message itself does that waiting.
      if (earlier >= first && receives.contains({peer, operation.rank})) {
        continue;
      }
      if (earlier >= first) {
        fail<PlanError>("deadlock: operation {} waits for operation {} of its own batch", index,
                        earlier);
      }
      require_signal(plan, earlier, operation.rank);
    }
  }
  require_match(batch, std::move(sends), std::move(receives));
  return index;
}

}  // namespace

void check_messages(const plan::Plan& plan) {
  std::int32_t last_batch = -1;
  for (std::int32_t index = 0; index < std::ssize(plan.operations);) {
    const plan::Operation& operation = plan.operations[index];
    const std::int32_t batch = batch_of(operation);
    if (batch < 0) {
      for (const std::int32_t earlier : operation.after) {
        require_signal(plan, earlier, operation.rank);
      }
      ++index;
      continue;
    }
    if (batch <= last_batch) {
      fail<PlanError>("deadlock: operation {} is of batch {}, but batch {} ended before it", index,
                      batch, last_batch);
    }
    last_batch = batch;
    index = check_batch(plan, index);
  }
  for (int rank = 0; rank < plan.ranks(); ++rank) {
    for (const std::int32_t last : plan.ends[rank]) {
      require_signal(plan, last, rank);
    }
  }
}

}  // namespace seqweave::verify
