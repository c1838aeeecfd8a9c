#include "planner/routing.hpp"

#include <span>
#include <tuple>
#include <utility>

#include "planner/nodes.hpp"
#include "planner/staging.hpp"

namespace seqweave::planner {
namespace {

using plan::Copy;
using plan::CopyRun;
using plan::Lane;

/// What one sender has for one receiver.
struct Delivery {
  int turn;
  int sender;
  int receiver;
  Route route;
  std::vector<CopyRun> runs;
};

/// Sorts one sender's runs after another's by their receivers.
class Sorter {
 public:
  Sorter(const Fabric& fabric, const Shape& shape)
      : fabric_(fabric), shape_(shape), nodes_(fabric), slots_(fabric.ranks, -1) {}

  /// Each sender starts with a different receiver, so that no link serves all senders at once.
  std::vector<Delivery> sort(int sender, std::vector<CopyRun> runs) {
    std::vector<Delivery> deliveries;
    for (CopyRun& run : runs) {
      const int receiver = run.to.rank();
      if (slots_[receiver] < 0) {
        slots_[receiver] = static_cast<int>(deliveries.size());
        deliveries.push_back(
            {nodes_.turn(sender, receiver), sender, receiver, fabric_.route(sender, receiver)});
      }
      Delivery& delivery = deliveries[slots_[receiver]];
      // Ranks learn each other's needs through the memory of their node.
      if (nodes_.of(sender) != nodes_.of(receiver) || is_network(delivery.route)) {
        run.gate = {};
      }
      if (delivery.route == Route::Staged) {
        delivery.runs.push_back(run);
      } else {
        append_run(delivery.runs, run, shape_);
      }
    }
    for (const Delivery& delivery : deliveries) {
      slots_[delivery.receiver] = -1;
    }
    std::ranges::sort(deliveries, {}, &Delivery::turn);
    return deliveries;
  }

 private:
  const Fabric& fabric_;
  const Shape& shape_;
  Nodes nodes_;
  std::vector<int> slots_;  ///< By receiver: its delivery, while one sender is sorted.
};

/// The runs of the deliveries that take a route, in one table.
std::vector<CopyRun> runs_by(Route route, const std::vector<Delivery>& deliveries) {
  std::size_t count = 0;
  for (const Delivery& delivery : deliveries) {
    count += delivery.route == route ? delivery.runs.size() : 0;
  }
  std::vector<CopyRun> runs;
  runs.reserve(count);
  for (const Delivery& delivery : deliveries) {
    if (delivery.route == route) {
      runs.insert(runs.end(), delivery.runs.begin(), delivery.runs.end());
    }
  }
  return runs;
}

/// Two senders that meet at a receiver both slow down, and so meet others at their next ones. One
/// that fills the receiver's link alone had better wait, unless its write is over about as soon.
void add_write(plan::Builder& builder, const Fabric& fabric, Delivery write) {
  constexpr std::int64_t kLeastBytes = 1 << 20;
  Copy copy{std::move(write.runs)};
  if (fabric.saturates(write.sender, write.receiver) &&
      copied_bytes(builder.shape(), copy) >= kLeastBytes) {
    builder.add_in_turn(write.sender, std::move(copy));
  } else {
    builder.add(write.sender, Lane::Send, std::move(copy));
  }
}

std::vector<Staged> add_hop(plan::Builder& builder, const Fabric& fabric, Slicing slicing,
                            Transfers runs) {
  Sorter sorter(fabric, builder.shape());
  Transfers staged;
  std::vector<Copy> messages;
  // A copy engine serves one receiver after another. A network card serves them all at once, which
  // keeps senders that have drifted apart from queueing for one receiver.
  std::vector<Delivery> writes;
  Transfers puts;
  for (int sender = 0; sender < fabric.ranks; ++sender) {
    std::vector<Delivery> deliveries = sorter.sort(sender, std::move(runs[sender]));
    staged.push_back(runs_by(Route::Staged, deliveries));
    messages.push_back({runs_by(Route::Message, deliveries)});
    puts.push_back(runs_by(Route::Put, deliveries));
    for (Delivery& delivery : deliveries) {
      if (delivery.route == Route::Direct) {
        writes.push_back(std::move(delivery));
      }
    }
  }
  builder.add_messages(std::move(messages));
  for (int sender = 0; sender < fabric.ranks; ++sender) {
    builder.add(sender, Lane::Network, Copy{std::move(puts[sender])});
  }
  // Node by node, the builder comes back to the same few ranks, and finds them in the cache.
  std::ranges::stable_sort(writes, {}, [&](const Delivery& write) {
    return std::pair(fabric.nodes[write.sender], write.turn);
  });
  for (Delivery& write : writes) {
    add_write(builder, fabric, std::move(write));
  }
  return add_staged(builder, fabric, slicing, staged);
}

/// Of a sender's runs that take the same rows to one other node, leaves one, and has its receiver
/// forward them. Senders take different receivers.
void enter_nodes_once(const Fabric& fabric, int sender, std::vector<CopyRun>& runs,
                      Transfers& forwards) {
  const auto cargo = [&](const CopyRun* run) {
    return std::tuple(run->from, run->rows, fabric.nodes[run->to.rank()]);
  };
  std::vector<CopyRun*> crossing;
  for (CopyRun& run : runs) {
    if (fabric.nodes[run.to.rank()] != fabric.nodes[sender]) {
      crossing.push_back(&run);
    }
  }
  if (!std::ranges::is_sorted(crossing, {}, cargo)) {
    std::ranges::stable_sort(crossing, {}, cargo);
  }
  for (auto first = crossing.begin(); first != crossing.end();) {
    const auto differs = [&](const CopyRun* run) { return cargo(run) != cargo(*first); };
    const std::span equals(first, std::find_if(first, crossing.end(), differs));
    const CopyRun* const gateway = equals[sender % equals.size()];
    for (CopyRun* run : equals) {
      if (run != gateway) {
        forwards[gateway->to.rank()].push_back({gateway->to, run->to, run->rows, run->kind});
        run->rows = 0;
      }
    }
    first += std::ssize(equals);
  }
  std::erase_if(runs, [](const CopyRun& run) { return run.rows == 0; });
}

}  // namespace

void append_run(std::vector<CopyRun>& runs, const CopyRun& run, const Shape& shape) {
  if (!runs.empty() && runs.back().kind == run.kind) {
    CopyRun& last = runs.back();
    const std::int64_t bytes = last.rows * row_bytes(shape, run.kind);
    if (last.from + bytes == run.from && last.to + bytes == run.to &&
        last.gate + last.rows == run.gate) {
      last.rows += run.rows;
      return;
    }
  }
  if (run.rows > 0) {
    runs.push_back(run);
  }
}

double mean_shard_bytes(const Problem& problem) {
  const Shape& shape = problem.shape();
  return static_cast<double>(problem.tokens() * row_bytes(shape, plan::RowKind::Elements)) *
         shape.planes() / problem.ranks();
}

std::vector<Staged> add_transfers(plan::Builder& builder, const Fabric& fabric, Slicing slicing,
                                  Transfers runs, Transfers forwards) {
  forwards.resize(fabric.ranks);
  for (int sender = 0; sender < fabric.ranks; ++sender) {
    enter_nodes_once(fabric, sender, runs[sender], forwards);
  }
  std::vector<Staged> staged = add_hop(builder, fabric, slicing, std::move(runs));
  if (!std::ranges::all_of(forwards, &std::vector<CopyRun>::empty)) {
    std::ranges::move(add_hop(builder, fabric, slicing, std::move(forwards)),
                      std::back_inserter(staged));
  }
  return staged;
}

}  // namespace seqweave::planner
