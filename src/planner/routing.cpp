#include "planner/routing.hpp"

#include <cmath>
#include <span>
#include <tuple>
#include <utility>

#include "base/arithmetic.hpp"
#include "planner/nodes.hpp"

namespace seqweave::planner {
namespace {

using plan::Address;
using plan::Copy;
using plan::CopyRun;
using plan::Lane;

/// Source bytes that one or more runs read, and where they lie in the sender's staging buffer.
struct Upload {
  Address from;
  std::int64_t bytes;
  plan::RowKind kind;
  plan::Gate gate;
  std::int64_t staged_at = -1;
};

/// One sender's staged traffic.
struct Outgoing {
  std::span<const CopyRun> runs;
  std::vector<Upload> uploads;  ///< By address.
  std::vector<Upload*> order;   ///< As they are staged.
  std::int64_t bytes = 0;

  Upload& upload_of(const CopyRun& run) {
    return *std::prev(std::ranges::upper_bound(uploads, run.from, {}, &Upload::from));
  }
};

/// Joins the sources that overlap, and stages them in the order in which they are first wanted.
void lay_out(Outgoing& outgoing, const plan::Builder& builder) {
  std::vector<CopyRun> sorted(outgoing.runs.begin(), outgoing.runs.end());
  std::ranges::sort(sorted, {}, &CopyRun::from);
  for (const CopyRun& run : sorted) {
    if (outgoing.uploads.empty() ||
        run.from - outgoing.uploads.back().from >= outgoing.uploads.back().bytes) {
      outgoing.uploads.push_back({run.from, 0, run.kind, run.gate});
    }
    Upload& upload = outgoing.uploads.back();
    upload.bytes =
        std::max(upload.bytes, run.from - upload.from + builder.bytes(run.rows, run.kind));
  }
  for (const CopyRun& run : outgoing.runs) {
    Upload& upload = outgoing.upload_of(run);
    if (upload.staged_at < 0) {
      // A copy whose ends are aligned differently loses 15% of the link's rate.
      constexpr std::int64_t kLineBytes = 256;
      upload.staged_at =
          outgoing.bytes + ((upload.from.offset_bytes() - outgoing.bytes) & (kLineBytes - 1));
      outgoing.bytes = upload.staged_at + upload.bytes;
      outgoing.order.push_back(&upload);
    }
  }
}

/// Calls `visit(slice, part)` for the parts of a run whose rows begin in each slice of the staging
/// buffer, where the run itself begins at `staged_at`.
template <class Visit>
void cut_into_slices(const plan::Builder& builder, CopyRun run, std::int64_t staged_at,
                     std::int64_t slice_bytes, const Visit& visit) {
  const std::int64_t row_bytes = builder.bytes(1, run.kind);
  while (run.rows > 0) {
    const std::int64_t slice = staged_at / slice_bytes;
    const std::int64_t rows =
        std::min(run.rows, ceil_div((slice + 1) * slice_bytes - staged_at, row_bytes));
    visit(slice, CopyRun{run.from, run.to, rows, run.kind, run.gate});
    run = {run.from + rows * row_bytes, run.to + rows * row_bytes, run.rows - rows, run.kind,
           run.gate + rows};
    staged_at += rows * row_bytes;
  }
}

/// Slices let one come down while the next goes up. Each also idles a copy engine for over 10
/// microseconds, so their best number grows with the root of the bytes.
std::int64_t count_slices(std::int64_t bytes, Timing timing) {
  constexpr double kUnitBytes = 2 << 20;
  const auto best = static_cast<std::int64_t>(std::sqrt(static_cast<double>(bytes) / kUnitBytes));
  return std::clamp<std::int64_t>(best, 1, timing == Timing::Exposed ? 8 : 4);
}

std::vector<Address> add_staged(plan::Builder& builder, Timing timing, const Transfers& runs) {
  const auto ranks = static_cast<int>(runs.size());
  std::vector<Outgoing> senders(ranks);
  std::int64_t most_bytes = 0;
  for (int sender = 0; sender < ranks; ++sender) {
    senders[sender].runs = runs[sender];
    lay_out(senders[sender], builder);
    most_bytes = std::max(most_bytes, senders[sender].bytes);
  }
  const std::int64_t slices = count_slices(most_bytes, timing);

  std::vector<Address> buffers;
  std::vector ups(slices, std::vector<Copy>(ranks));
  std::vector downs(slices, std::vector<Copy>(ranks));
  for (int sender = 0; sender < ranks; ++sender) {
    Outgoing& outgoing = senders[sender];
    const Address staging = builder.allocate(sender, plan::Space::Staging, outgoing.bytes);
    buffers.push_back(staging);
    const std::int64_t slice_bytes = ceil_div(outgoing.bytes, slices);
    for (const Upload* upload : outgoing.order) {
      const CopyRun up = {upload->from, staging + upload->staged_at,
                          upload->bytes / builder.bytes(1, upload->kind), upload->kind,
                          upload->gate};
      cut_into_slices(builder, up, upload->staged_at, slice_bytes, [&](auto slice, CopyRun part) {
        append_run(ups[slice][sender].runs, part, builder.shape());
      });
    }
    for (const CopyRun& run : outgoing.runs) {
      const Upload& upload = outgoing.upload_of(run);
      const std::int64_t staged_at = upload.staged_at + (run.from - upload.from);
      const CopyRun down = {staging + staged_at, run.to, run.rows, run.kind, run.gate};
      cut_into_slices(builder, down, staged_at, slice_bytes, [&](auto slice, CopyRun part) {
        append_run(downs[slice][run.to.rank()].runs, part, builder.shape());
      });
    }
  }
  for (std::int64_t slice = 0; slice < slices; ++slice) {
    for (int rank = 0; rank < ranks; ++rank) {
      builder.add(rank, Lane::Send, std::move(ups[slice][rank]));
    }
    for (int rank = 0; rank < ranks; ++rank) {
      builder.add(rank, Lane::Receive, std::move(downs[slice][rank]));
    }
  }
  return buffers;
}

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

std::vector<Address> add_hop(plan::Builder& builder, const Fabric& fabric, Timing timing,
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
    builder.add(write.sender, Lane::Send, Copy{std::move(write.runs)});
  }
  return add_staged(builder, timing, staged);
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

std::vector<Address> add_transfers(plan::Builder& builder, const Fabric& fabric, Timing timing,
                                   Transfers runs, Transfers forwards) {
  forwards.resize(fabric.ranks);
  for (int sender = 0; sender < fabric.ranks; ++sender) {
    enter_nodes_once(fabric, sender, runs[sender], forwards);
  }
  std::vector<Address> buffers = add_hop(builder, fabric, timing, std::move(runs));
  if (!std::ranges::all_of(forwards, &std::vector<CopyRun>::empty)) {
    std::ranges::copy(add_hop(builder, fabric, timing, std::move(forwards)),
                      std::back_inserter(buffers));
  }
  return buffers;
}

}  // namespace seqweave::planner
