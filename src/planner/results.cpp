#include "planner/results.hpp"

#include <iterator>
#include <utility>

namespace seqweave::planner {

using plan::Address;
using plan::RowKind;
using plan::Space;

Results::Results(const Draft& draft) : draft_(draft), transfers_(draft.problem.ranks()) {}

/// A buffer that lives until the next wave has been unpacked.
Address Results::allocate(int rank, std::int64_t rows, RowKind kind) {
  if (kind == RowKind::Lse && !draft_.problem.shape().wants_lse) {
    return {};
  }
  const std::int64_t bytes = draft_.builder.bytes(rows, kind);
  const Address buffer = draft_.builder.allocate(rank, Space::Arena, bytes);
  pending_.buffers.push_back(buffer);
  pending_bytes_ += bytes;
  return buffer;
}

void Results::place(int step, int worker) {
  place_states(step, worker);
  const Problem& problem = draft_.problem;
  std::vector<Queries*> leaving;
  std::int64_t rows = 0;
  for (Queries* piece : draft_.residency.finishing(step, worker)) {
    const bool text = piece->owner == kText;
    const bool stays = text ? problem.ranks() == 1 : piece->owner == worker;
    if (text && draft_.residency.text_workers(piece->plane).size() > 1) {
      place_partial(worker, *piece);
    } else if (stays && problem.shard(worker).in_place) {
      piece->result = draft_.caller(worker, piece->owner, Space::Output, piece->plane);
      if (problem.shape().wants_lse) {
        piece->lse = draft_.caller(worker, piece->owner, Space::Lse, piece->plane);
      }
    } else {
      leaving.push_back(piece);
      rows += piece->layout->rows();
    }
  }
  Address output = allocate(worker, rows, RowKind::Elements);
  Address lse = allocate(worker, rows, RowKind::Lse);
  for (Queries* piece : leaving) {
    piece->result = output;
    piece->lse = lse;
    finished_.push_back({piece->plane, piece->owner, piece->layout, output, lse});
    output = output + draft_.builder.bytes(piece->layout->rows());
    lse = lse + draft_.builder.bytes(piece->layout->rows(), RowKind::Lse);
  }
}

void Results::place_states(int step, int worker) {
  std::vector<Queries*> carried;
  std::int64_t rows = 0;
  int last_step = step;
  for (Queries* piece : draft_.residency.starting(step, worker)) {
    if (piece->last_step > step) {
      carried.push_back(piece);
      rows += piece->layout->rows();
      last_step = std::max(last_step, piece->last_step);
    }
  }
  Address state =
      draft_.builder.allocate(worker, Space::Arena, draft_.builder.bytes(rows, RowKind::State));
  states_[last_step].push_back(state);
  for (Queries* piece : carried) {
    piece->state = state;
    state = state + draft_.builder.bytes(piece->layout->rows(), RowKind::State);
  }
}

void Results::place_partial(int worker, Queries& piece) {
  const std::vector<int>& workers = draft_.residency.text_workers(piece.plane);
  const int merger = workers[piece.plane % workers.size()];
  const std::int64_t rows = piece.layout->rows();
  const std::int64_t part_bytes = draft_.builder.bytes(rows, RowKind::State);
  Partials& partials = partials_[piece.plane];
  if (!partials.states) {
    partials.states =
        draft_.builder.allocate(merger, Space::Arena, std::ssize(workers) * part_bytes);
  }
  const Address slot = partials.states + partials.placed++ * part_bytes;
  piece.partial = true;
  piece.result = worker == merger ? slot : allocate(worker, rows, RowKind::State);
  if (worker != merger) {
    transfers_[worker].push_back({piece.result, slot, rows, RowKind::State});
  }
  if (partials.placed == std::ssize(workers)) {
    pending_.merged_planes.push_back(piece.plane);
  }
}

void Results::release_states(int step) {
  for (const Address state : states_[step]) {
    draft_.builder.release(state);
  }
}

void Results::advance(int step, int due_step) {
  if (auto due = due_.extract(step)) {
    take_in(step, std::move(due.mapped()));
  }
  for (const Finished& finished : std::exchange(finished_, {})) {
    if (finished.owner != kText) {
      deliver(finished, finished.owner);
      continue;
    }
    for (int rank = 0; rank < draft_.problem.ranks(); ++rank) {
      deliver(finished, rank);
    }
  }
  // A few rows of text are not worth the host time of a wave and its launches. Many more would
  // lengthen the last wave, which nothing hides.
  constexpr double kLeastShards = 1.0 / 256;
  const double least_bytes =
      kLeastShards * mean_shard_bytes(draft_.problem) * draft_.problem.ranks();
  if (!has_attended_all(step) && static_cast<double>(pending_bytes_) < least_bytes) {
    return;
  }
  send(step, due_step);
}

bool Results::has_attended_all(int step) const { return step + 1 >= draft_.residency.steps(); }

void Results::take_in(int step, Due due) {
  // Partial states land before outputs do, and have a second journey ahead. After the last step,
  // one journey serves them all.
  std::ranges::copy(due.merged_planes, std::back_inserter(unmerged_planes_));
  if (!has_attended_all(step) || due_.empty()) {
    merge(std::exchange(unmerged_planes_, {}));
  }
  for (auto& [rank, unpack] : due.unpacks) {
    draft_.builder.add(rank, plan::Lane::Compute, std::move(unpack));
  }
  for (const Address buffer : due.buffers) {
    draft_.builder.release(buffer);
  }
}

void Results::send(int step, int due_step) {
  if (!std::ranges::all_of(transfers_, &std::vector<plan::CopyRun>::empty)) {
    // The last step is short if the one before it has results to send.
    const Timing timing = has_attended_all(step + 1) ? Timing::Exposed : Timing::Covered;
    for (const Staged& staged :
         add_transfers(draft_.builder, draft_.fabric, {timing, mean_shard_bytes(draft_.problem)},
                       std::exchange(transfers_, Transfers(transfers_.size())))) {
      pending_.buffers.push_back(staged.buffer);
    }
  }
  if (!pending_.buffers.empty() || !pending_.merged_planes.empty()) {
    due_[due_step].add(std::exchange(pending_, {}));
  }
  pending_bytes_ = 0;
}

void Results::Due::add(const Due& later) {
  for (const auto& [rank, unpack] : later.unpacks) {
    std::ranges::copy(unpack.runs, std::back_inserter(unpacks[rank].runs));
  }
  std::ranges::copy(later.merged_planes, std::back_inserter(merged_planes));
  std::ranges::copy(later.buffers, std::back_inserter(buffers));
}

void Results::merge(const std::vector<int>& planes) {
  const std::int64_t rows = draft_.problem.shape().text_tokens;
  std::map<int, plan::Merge> merges;
  for (const int plane : planes) {
    const Partials& partials = partials_.at(plane);
    const int rank = partials.states.rank();
    const Address output = allocate(rank, rows, RowKind::Elements);
    const Address lse = allocate(rank, rows, RowKind::Lse);
    merges[rank].runs.push_back({partials.states, partials.placed, rows, output, lse});
    finished_.push_back({plane, kText, &draft_.residency.shard(kText), output, lse});
    pending_.buffers.push_back(partials.states);
  }
  for (auto& [rank, operation] : merges) {
    draft_.builder.add(rank, std::move(operation));
  }
}

void Results::deliver(const Finished& finished, int rank) {
  const TokenLayout& shard = draft_.residency.shard(finished.owner);
  const std::int64_t rows = finished.layout->rows();
  for (auto [from, tensor] :
       {std::pair(finished.output, Space::Output), std::pair(finished.lse, Space::Lse)}) {
    if (!from) {
      continue;
    }
    const RowKind kind = plan::row_kind(tensor);
    if (from.rank() != rank) {
      const Address landing = allocate(rank, rows, kind);
      transfers_[from.rank()].push_back({from, landing, rows, kind});
      from = landing;
    }
    const Address to = draft_.caller(rank, finished.owner, tensor, finished.plane);
    std::vector<plan::CopyRun>& unpacks = pending_.unpacks[rank].runs;
    if (rows == shard.rows()) {
      unpacks.push_back({from, to, rows, kind});
      continue;
    }
    shard.for_each_run(finished.layout->tokens().ranges(), [&](TokenRange run, std::int64_t row) {
      append_run(unpacks, {from, to + draft_.builder.bytes(row, kind), run.size(), kind},
                 draft_.builder.shape());
      from = from + draft_.builder.bytes(run.size(), kind);
    });
  }
}

}  // namespace seqweave::planner
