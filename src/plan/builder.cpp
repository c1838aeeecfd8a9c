#include "plan/builder.hpp"

#include <numeric>

#include "base/arithmetic.hpp"

namespace seqweave::plan {
namespace {

/// The caller's tensors are either only read or written once, so they order nothing.
void note(std::vector<ByteRange>& ranges, Address address, std::int64_t bytes) {
  if (address && !is_tensor(address.space())) {
    ranges.push_back(address.span(bytes));
  }
}

std::int64_t rank_of(ByteRange bytes) {
  return bytes.begin / (Address(1, Space::None, 0) - Address());
}

}  // namespace

Builder::Builder(const Shape& shape, int ranks, bool overlap)
    : plan_{.shape = shape, .footprints = std::vector<Footprint>(ranks), .operations = {}},
      overlap_(overlap),
      involved_(ranks),
      element_row_bytes_(row_bytes(shape, RowKind::Elements)),
      granule_bytes_(std::lcm(element_row_bytes_, 256)),
      users_(ranks),
      awaited_(static_cast<std::size_t>(ranks) * kLanes) {}

Address Builder::allocate(int rank, Space space, std::int64_t bytes) {
  if (bytes == 0) {
    return {};
  }
  bytes = round_up(bytes, granule_bytes_);
  // The first gap that fits. The buffers of the next memory are too far away to end a gap.
  Address start(rank, space, 0);
  for (auto live = live_bytes_.lower_bound(start);
       live != live_bytes_.end() && live->first - start < bytes; ++live) {
    start = live->first + live->second;
  }
  live_bytes_.emplace(start, bytes);
  Footprint& footprint = plan_.footprints[rank];
  std::int64_t& peak = space == Space::Arena ? footprint.arena_bytes : footprint.staging_bytes;
  peak = std::max(peak, start.offset_bytes() + bytes);
  return start;
}

void Builder::release(Address buffer) { live_bytes_.erase(buffer); }

std::int64_t Builder::arena_in_use(int rank) const {
  return std::accumulate(live_bytes_.lower_bound({rank, Space::Arena, 0}),
                         live_bytes_.lower_bound({rank, Space::Staging, 0}), std::int64_t{0},
                         [](std::int64_t sum, const auto& live) { return sum + live.second; });
}

void Builder::add(int rank, Lane lane, Copy copy) {
  std::vector<ByteRange> reads;
  std::vector<ByteRange> writes;
  for (const CopyRun& run : copy.runs) {
    note(reads, run.from, bytes(run.rows, run.kind));
    note(writes, run.to, bytes(run.rows, run.kind));
  }
  if (!copy.runs.empty()) {
    append({rank, lane, std::move(copy), {}}, std::move(reads), std::move(writes));
  }
}

void Builder::add_messages(std::span<const CopyRun> runs) {
  if (runs.empty()) {
    return;
  }
  std::map<int, std::vector<CopyRun>> sends;
  std::map<int, std::vector<CopyRun>> receives;
  for (const CopyRun& run : runs) {
    const Address wire = Address::wire(run.from.rank(), run.to.rank());
    std::int64_t& sent_bytes = sent_bytes_[wire];
    sends[run.from.rank()].push_back({run.from, wire + sent_bytes, run.rows, run.kind});
    receives[run.to.rank()].push_back({wire + sent_bytes, run.to, run.rows, run.kind});
    sent_bytes += bytes(run.rows, run.kind);
  }
  for (auto* side : {&sends, &receives}) {
    for (auto& [rank, messages] : *side) {
      add(rank, Lane::Network, Copy{std::move(messages), batches_});
    }
  }
  ++batches_;
}

void Builder::add(int rank, Merge merge) {
  std::vector<ByteRange> reads;
  std::vector<ByteRange> writes;
  for (const MergeRun& run : merge.runs) {
    note(reads, run.states, bytes(run.parts * run.rows, RowKind::State));
    note(writes, run.output, bytes(run.rows));
    note(writes, run.lse, bytes(run.rows, RowKind::Lse));
  }
  if (!merge.runs.empty()) {
    append({rank, Lane::Compute, std::move(merge), {}}, std::move(reads), std::move(writes));
  }
}

void Builder::add(int rank, Summarise summarise) {
  const Extent written = summarise.summaries;
  if (written.bytes > 0) {
    append({rank, Lane::Compute, summarise, {}}, {}, {written.address.span(written.bytes)});
  }
}

void Builder::add(int rank, Choose choose) {
  std::vector<ByteRange> reads;
  for (const Extent& summaries : choose.summaries) {
    note(reads, summaries.address, summaries.bytes);
  }
  const ByteRange means = choose.means.address.span(choose.means.bytes);
  append({rank, Lane::Compute, std::move(choose), {}}, std::move(reads), {means});
}

void Builder::add(int rank, FindCentres find) {
  append({rank, Lane::Compute, find, {}}, {}, {find.centres.span(bytes(centre_rows(shape())))});
}

void Builder::add(int rank, Code code) {
  std::vector<ByteRange> reads;
  std::vector<ByteRange> writes;
  for (const CodeRun& run : code.runs) {
    note(reads, run.centre, bytes(1));
    note(writes, run.plain, bytes(run.rows));
    note(code.encodes() ? writes : reads, run.coded, bytes(run.rows, RowKind::Coded));
  }
  if (!code.runs.empty()) {
    append({rank, Lane::Compute, std::move(code), {}}, std::move(reads), std::move(writes));
  }
}

void Builder::add(int rank, Attend attend, std::vector<ByteRange> keys_read) {
  std::vector<ByteRange> writes;
  for (const QueryRun& run : attend.queries) {
    note(keys_read, run.query, bytes(run.rows));
    note(keys_read, run.mask_row, bytes(1, RowKind::MaskRow));
    note(keys_read, run.state_in, bytes(run.rows, RowKind::State));
    note(writes, run.state_out, bytes(run.rows, RowKind::State));
    note(writes, run.output, bytes(run.rows));
    note(writes, run.lse, bytes(run.rows, RowKind::Lse));
  }
  if (!attend.queries.empty()) {
    append({rank, Lane::Compute, std::move(attend), {}}, std::move(keys_read), std::move(writes));
  }
}

void Builder::append(Operation operation, std::vector<ByteRange> reads,
                     std::vector<ByteRange> writes) {
  const auto self = static_cast<std::int32_t>(plan_.operations.size());
  lanes_.push_back(operation.rank * kLanes + static_cast<int>(operation.lane));
  plan_.operations.push_back(std::move(operation));
  const int own_lane = lane_of(self);

  std::map<int, std::int32_t> latest;
  const auto depend_on = [&](std::int32_t earlier) {
    if (earlier >= 0 && lane_of(earlier) != own_lane) {
      std::int32_t& known = latest.try_emplace(lane_of(earlier), earlier).first->second;
      known = std::max(known, earlier);
    }
  };
  const RangeSet<ByteRange> read_set(std::move(reads));
  for (const ByteRange range : read_set.ranges()) {
    users_[rank_of(range)].visit(range, [&](ByteRange, Users& users) {
      depend_on(users.writer);
      std::erase_if(users.readers, [&](auto reader) { return lane_of(reader) == own_lane; });
      users.readers.push_back(self);
    });
  }
  const RangeSet<ByteRange> write_set(std::move(writes));
  for (const ByteRange range : write_set.ranges()) {
    users_[rank_of(range)].visit(range, [&](ByteRange, const Users& users) {
      // Each reader already waited for the writer.
      if (users.readers.empty()) {
        depend_on(users.writer);
      }
      std::ranges::for_each(users.readers, depend_on);
    });
    users_[rank_of(range)].assign(range, {.writer = self, .readers = {}});
  }

  const Operation& added = plan_.operations.back();
  if (!overlap_) {
    for (const auto& [lane, last] : involved_[added.rank]) {
      if ((added.lane == Lane::Compute) != (plan_.operations[last].lane == Lane::Compute)) {
        depend_on(last);
      }
    }
  }
  involved_[added.rank][own_lane] = self;
  if (const auto* copy = std::get_if<Copy>(&added.action)) {
    for (const CopyRun& run : copy->runs) {
      involved_[run.to.rank()][own_lane] = self;
    }
  }

  for (const auto& [lane, earlier] : latest) {
    await(own_lane, earlier, plan_.operations.back().after);
  }
}

void Builder::await(int lane, std::int32_t earlier, std::vector<std::int32_t>& waits) {
  std::int32_t& awaited = awaited_[lane].try_emplace(lane_of(earlier), -1).first->second;
  if (earlier > awaited) {
    awaited = earlier;
    waits.push_back(earlier);
  }
}

Plan Builder::finish() && {
  plan_.ends.resize(plan_.ranks());
  for (int rank = 0; rank < plan_.ranks(); ++rank) {
    const int compute = rank * kLanes + static_cast<int>(Lane::Compute);
    for (const auto& [lane, last] : involved_[rank]) {
      if (lane != compute) {
        await(compute, last, plan_.ends[rank]);
      }
    }
  }
  return std::move(plan_);
}

}  // namespace seqweave::plan
