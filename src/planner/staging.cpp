#include "planner/staging.hpp"

#include <cmath>
#include <span>

#include "base/arithmetic.hpp"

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

bool is_up_already(const CopyRun& run) { return run.from.space() == plan::Space::Staging; }

/// As threads that pose as several nodes may.
bool stages_for_another_node(const Fabric& fabric, int sender) {
  for (int receiver = 0; receiver < fabric.ranks; ++receiver) {
    if (fabric.nodes[receiver] != fabric.nodes[sender] &&
        fabric.route(sender, receiver) == Route::Staged) {
      return true;
    }
  }
  return false;
}

/// Joins the sources that overlap, and stages them in the order in which they are first wanted.
void lay_out(Outgoing& outgoing, const plan::Builder& builder) {
  std::vector<CopyRun> sorted(outgoing.runs.begin(), outgoing.runs.end());
  std::erase_if(sorted, is_up_already);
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
    if (is_up_already(run)) {
      continue;
    }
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

/// Slices let one come down while the next goes up. Each also idles a copy engine for over 10
/// microseconds, so their best number grows with the root of the bytes. But in simulation, slices
/// under a fifth of a shard, or a fourteenth if exposed, only cost the host time.
std::int64_t count_slices(std::int64_t bytes, Slicing slicing) {
  constexpr double kUnitBytes = 2 << 20;
  const bool exposed = slicing.timing == Timing::Exposed;
  const double least_bytes = std::max(1.0, slicing.shard_bytes / (exposed ? 14 : 5));
  const auto size = static_cast<double>(bytes);
  const double best = std::min(std::sqrt(size / kUnitBytes), std::ceil(size / least_bytes));
  return std::clamp<std::int64_t>(static_cast<std::int64_t>(best), 1, exposed ? 8 : 4);
}

/// Where each slice of a staging buffer ends: between two uploads if that is near, since a cut
/// through one makes another piece for the sender and for each receiver.
std::vector<std::int64_t> find_slice_ends(const Outgoing& outgoing, std::int64_t slices) {
  const std::int64_t slice_bytes = ceil_div(outgoing.bytes, slices);
  const std::int64_t leeway_bytes = slice_bytes / 4;
  std::vector<std::int64_t> ends;
  for (std::int64_t slice = 1; slice < slices; ++slice) {
    const std::int64_t even = slice * slice_bytes;
    const auto distance = [&](const Upload* upload) { return std::abs(upload->staged_at - even); };
    const auto nearest = std::ranges::min_element(outgoing.order, {}, distance);
    const bool is_near = nearest != outgoing.order.end() && distance(*nearest) <= leeway_bytes;
    ends.push_back(is_near ? (*nearest)->staged_at : even);
  }
  ends.push_back(outgoing.bytes);
  return ends;
}

/// Calls `visit(slice, part)` for the parts of a run whose rows begin in each slice of the staging
/// buffer, where the run itself begins at `staged_at`.
template <class Visit>
void cut_into_slices(const plan::Builder& builder, CopyRun run, std::int64_t staged_at,
                     std::span<const std::int64_t> ends, const Visit& visit) {
  const std::int64_t row_bytes = builder.bytes(1, run.kind);
  while (run.rows > 0) {
    const auto end = std::ranges::upper_bound(ends, staged_at);
    const std::int64_t rows = std::min(run.rows, ceil_div(*end - staged_at, row_bytes));
    visit(end - ends.begin(), CopyRun{run.from, run.to, rows, run.kind, run.gate});
    run = {run.from + rows * row_bytes, run.to + rows * row_bytes, run.rows - rows, run.kind,
           run.gate + rows};
    staged_at += rows * row_bytes;
  }
}

Staged describe(const Outgoing& outgoing, Address buffer) {
  Staged staged{buffer};
  for (const Upload& upload : outgoing.uploads) {
    staged.sources.push_back(upload.from.span(upload.bytes));
    staged.places.push_back(buffer + upload.staged_at);
  }
  return staged;
}

}  // namespace

std::vector<Staged> add_staged(plan::Builder& builder, const Fabric& fabric, Slicing slicing,
                               const Transfers& runs) {
  const auto ranks = static_cast<int>(runs.size());
  std::vector<Outgoing> senders(ranks);
  std::int64_t most_bytes = 0;
  for (int sender = 0; sender < ranks; ++sender) {
    senders[sender].runs = runs[sender];
    lay_out(senders[sender], builder);
    most_bytes = std::max(most_bytes, senders[sender].bytes);
  }
  const std::int64_t slices = count_slices(most_bytes, slicing);

  std::vector<Staged> staged;
  std::vector ups(slices, std::vector<Copy>(ranks));
  std::vector downs(slices, std::vector<Copy>(ranks));
  for (int sender = 0; sender < ranks; ++sender) {
    Outgoing& outgoing = senders[sender];
    const Address staging = builder.allocate(sender, plan::Space::Staging, outgoing.bytes);
    staged.push_back(describe(outgoing, staging));
    const std::vector<std::int64_t> ends = find_slice_ends(outgoing, slices);
    // Another node takes rows whatever the mask says, and may take them in a later wave.
    const bool all_go_up = !outgoing.order.empty() && stages_for_another_node(fabric, sender);
    for (const Upload* upload : outgoing.order) {
      const CopyRun up = {upload->from, staging + upload->staged_at,
                          upload->bytes / builder.bytes(1, upload->kind), upload->kind,
                          all_go_up ? plan::Gate{} : upload->gate};
      cut_into_slices(builder, up, upload->staged_at, ends, [&](auto slice, CopyRun part) {
        append_run(ups[slice][sender].runs, part, builder.shape());
      });
    }
    for (const CopyRun& run : outgoing.runs) {
      if (is_up_already(run)) {
        append_run(downs.front()[run.to.rank()].runs, run, builder.shape());
        continue;
      }
      const Upload& upload = outgoing.upload_of(run);
      const std::int64_t staged_at = upload.staged_at + (run.from - upload.from);
      const CopyRun down = {staging + staged_at, run.to, run.rows, run.kind, run.gate};
      cut_into_slices(builder, down, staged_at, ends, [&](auto slice, CopyRun part) {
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
  return staged;
}

}  // namespace seqweave::planner
