#include "plan/builder.hpp"

#include <numeric>
#include <utility>

#include "base/arithmetic.hpp"

namespace seqweave::plan {
namespace {

int lane_number(int rank, Lane lane) { return rank * kLanes + static_cast<int>(lane); }

/// The first of some ordered buffers that does not begin before `address`.
auto first_from(auto& buffers, Address address) {
  return std::ranges::lower_bound(buffers, address.span(0).begin, {}, &ByteRange::begin);
}

std::int64_t rank_of(ByteRange bytes) {
  return bytes.begin / (Address(1, Space::None, 0) - Address());
}

}  // namespace

void note(std::vector<ByteRange>& ranges, Address address, std::int64_t bytes) {
  if (!address || is_tensor(address.space()) || address.space() == Space::Wire) {
    return;
  }
  const ByteRange range = address.span(bytes);
  if (!ranges.empty() && ranges.back().end == range.begin) {
    ranges.back().end = range.end;
  } else {
    ranges.push_back(range);
  }
}

Builder::Builder(const Shape& shape, int ranks, bool overlap, std::int64_t unreused_staging_bytes)
    : plan_{.shape = shape, .footprints = std::vector<Footprint>(ranks), .operations = {}},
      overlap_(overlap),
      unreused_staging_bytes_(unreused_staging_bytes),
      granule_bytes_(std::lcm(row_bytes(shape, RowKind::Elements), 256)),
      books_(ranks),
      latest_(static_cast<std::size_t>(ranks) * kLanes, -1) {
  for (std::size_t kind = 0; kind < kRowKinds; ++kind) {
    row_bytes_[kind] = row_bytes(shape, static_cast<RowKind>(kind));
  }
}

Address Builder::allocate(int rank, Space space, std::int64_t bytes) {
  if (bytes == 0) {
    return {};
  }
  bytes = round_up(bytes, granule_bytes_);
  Footprint& footprint = plan_.footprints[rank];
  std::int64_t& peak = space == Space::Arena ? footprint.arena_bytes : footprint.staging_bytes;
  const bool takes_unused = space == Space::Staging && peak + bytes <= unreused_staging_bytes_;
  // The first gap that fits. The buffers of the next memory are too far away to end a gap.
  Address start(rank, space, takes_unused ? peak : 0);
  std::vector<ByteRange>& buffers = books_[rank].buffers;
  auto next = first_from(buffers, start);
  for (; next != buffers.end() && next->begin < start.span(bytes).end; ++next) {
    start = start + (next->end - start.span(0).begin);
  }
  buffers.insert(next, start.span(bytes));
  peak = std::max(peak, start.offset_bytes() + bytes);
  return start;
}

void Builder::release(Address buffer) {
  std::vector<ByteRange>& buffers = books_[buffer.rank()].buffers;
  const auto found = first_from(buffers, buffer);
  if (found != buffers.end() && found->begin == buffer.span(0).begin) {
    buffers.erase(found);
  }
}

std::int64_t Builder::arena_in_use(int rank) const {
  const std::vector<ByteRange>& buffers = books_[rank].buffers;
  return std::accumulate(buffers.begin(), first_from(buffers, {rank, Space::Staging, 0}),
                         std::int64_t{0},
                         [](std::int64_t sum, ByteRange buffer) { return sum + buffer.size(); });
}

void Builder::add(int rank, Lane lane, Copy copy) {
  for (const CopyRun& run : copy.runs) {
    note(reads_, run.from, bytes(run.rows, run.kind));
    note(writes_, run.to, bytes(run.rows, run.kind));
  }
  if (!copy.runs.empty()) {
    append({rank, lane, std::move(copy), {}});
  }
}

void Builder::add_in_turn(int sender, Copy write) {
  std::optional<User>& last = books_[write.runs.at(0).to.rank()].last_turn;
  if (last) {
    earlier_.push_back(*last);
  }
  last = {lane_number(sender, Lane::Send), static_cast<std::int32_t>(plan_.operations.size())};
  add(sender, Lane::Send, std::move(write));
}

void Builder::add_messages(std::vector<Copy> sends) {
  std::vector<std::size_t> counts(plan_.ranks());
  for (const Copy& send : sends) {
    for (const CopyRun& run : send.runs) {
      ++counts[run.to.rank()];
    }
  }
  if (std::ranges::max(counts) == 0) {
    return;
  }
  std::vector<Copy> receives(plan_.ranks());
  for (int rank = 0; rank < plan_.ranks(); ++rank) {
    receives[rank].runs.reserve(counts[rank]);
    sends[rank].batch = receives[rank].batch = batches_;
  }
  for (int sender = 0; sender < plan_.ranks(); ++sender) {
    Books& books = books_[sender];
    for (CopyRun& run : sends[sender].runs) {
      books.sent_bytes.resize(plan_.ranks());
      const int receiver = run.to.rank();
      const Address wire = Address::wire(sender, receiver) + books.sent_bytes[receiver];
      receives[receiver].runs.push_back({wire, std::exchange(run.to, wire), run.rows, run.kind});
      books.sent_bytes[receiver] += bytes(run.rows, run.kind);
    }
    books.last_send = {lane_number(sender, Lane::Network),
                       static_cast<std::int32_t>(plan_.operations.size())};
    add(sender, Lane::Network, std::move(sends[sender]));
  }
  for (int receiver = 0; receiver < plan_.ranks(); ++receiver) {
    add(receiver, Lane::Network, std::move(receives[receiver]));
  }
  ++batches_;
}

void Builder::add(int rank, Merge merge) {
  for (const MergeRun& run : merge.runs) {
    note(reads_, run.states, bytes(run.parts * run.rows, RowKind::State));
    note(writes_, run.output, bytes(run.rows));
    note(writes_, run.lse, bytes(run.rows, RowKind::Lse));
  }
  if (!merge.runs.empty()) {
    append({rank, Lane::Compute, std::move(merge), {}});
  }
}

void Builder::add(int rank, Summarise summarise) {
  const Extent written = summarise.summaries;
  if (written.bytes > 0) {
    note(writes_, written.address, written.bytes);
    append({rank, Lane::Compute, summarise, {}});
  }
}

void Builder::add(int rank, Choose choose) {
  for (const Extent& summaries : choose.summaries) {
    note(reads_, summaries.address, summaries.bytes);
  }
  note(writes_, choose.means.address, choose.means.bytes);
  append({rank, Lane::Compute, std::move(choose), {}});
}

void Builder::add(int rank, FindCentres find) {
  note(writes_, find.centres, bytes(centre_rows(shape())));
  append({rank, Lane::Compute, find, {}});
}

void Builder::add(int rank, Code code) {
  for (const CodeRun& run : code.runs) {
    note(reads_, run.centre, bytes(1));
    note(writes_, run.plain, bytes(run.rows));
    note(code.encodes() ? writes_ : reads_, run.coded, bytes(run.rows, RowKind::Coded));
  }
  if (!code.runs.empty()) {
    append({rank, Lane::Compute, std::move(code), {}});
  }
}

void Builder::add(int rank, Attend attend, const std::vector<ByteRange>& keys_read) {
  if (attend.queries.empty()) {
    return;
  }
  reads_ = keys_read;
  for (const QueryRun& run : attend.queries) {
    note(reads_, run.query, bytes(run.rows));
    note(reads_, run.mask_row, bytes(1, RowKind::MaskRow));
    note(reads_, run.state_in, bytes(run.rows, RowKind::State));
    note(writes_, run.state_out, bytes(run.rows, RowKind::State));
    note(writes_, run.output, bytes(run.rows));
    note(writes_, run.lse, bytes(run.rows, RowKind::Lse));
  }
  append({rank, Lane::Compute, std::move(attend), {}});
}

void Builder::append(Operation operation) {
  const User self = {lane_number(operation.rank, operation.lane),
                     static_cast<std::int32_t>(plan_.operations.size())};
  unite(reads_);
  unite(writes_);
  for (const ByteRange range : reads_) {
    books_[rank_of(range)].usage.read(range, self, earlier_);
  }
  for (const ByteRange range : writes_) {
    books_[rank_of(range)].usage.write(range, self, earlier_);
  }
  reads_.clear();
  writes_.clear();

  Frontier& involved = books_[operation.rank].involved;
  if (!overlap_) {
    std::ranges::copy_if(involved.users(), std::back_inserter(earlier_), [&](User last) {
      return (operation.lane == Lane::Compute) !=
             (plan_.operations[last.operation].lane == Lane::Compute);
    });
  }
  involved.advance(self);
  if (const auto* copy = std::get_if<Copy>(&operation.action)) {
    int written = operation.rank;
    for (const CopyRun& run : copy->runs) {
      if (run.from.space() == Space::Wire) {
        earlier_.push_back(books_[run.from.rank()].last_send);
      }
      if (std::exchange(written, run.to.rank()) != run.to.rank()) {
        books_[written].involved.advance(self);
      }
    }
  }
  operation.after = await(self.lane, earlier_);
  earlier_.clear();
  plan_.operations.push_back(std::move(operation));
}

std::vector<std::int32_t> Builder::await(int lane, const std::vector<User>& earlier) {
  lanes_.clear();
  for (const User user : earlier) {
    if (user.lane != lane) {
      if (latest_[user.lane] < 0) {
        lanes_.push_back(user.lane);
      }
      latest_[user.lane] = std::max(latest_[user.lane], user.operation);
    }
  }
  std::ranges::sort(lanes_);
  std::vector<std::int32_t> waits;
  for (const int other : lanes_) {
    const User latest = {other, std::exchange(latest_[other], -1)};
    if (books_[lane / kLanes].awaited[lane % kLanes].advance(latest)) {
      waits.push_back(latest.operation);
    }
  }
  return waits;
}

Plan Builder::finish() && {
  for (int rank = 0; rank < plan_.ranks(); ++rank) {
    plan_.ends.push_back(await(lane_number(rank, Lane::Compute), books_[rank].involved.users()));
  }
  return std::move(plan_);
}

}  // namespace seqweave::plan
