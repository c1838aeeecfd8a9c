#include "planner/inputs.hpp"

#include "base/prefetch.hpp"
#include "planner/parcels.hpp"

namespace seqweave::planner {

using plan::Address;
using plan::CopyRun;
using plan::RowKind;
using plan::Space;

Inputs::Inputs(const Draft& draft, const Schedule& schedule)
    : draft_(draft),
      shelves_(draft),
      group_by_owner_(schedule.group_by_owner),
      needs_bytes_(schedule.gate_keys
                       ? draft.problem.shape().planes() * draft.problem.shape().key_blocks
                       : 0) {
  // The flags come first in the arena, where the kernels' 32-bit indices reach them.
  for (int rank = 0; rank < draft.problem.ranks(); ++rank) {
    flags_.push_back(draft.builder.allocate(rank, Space::Arena, draft.residency.flags()));
    draft.builder.allocate(rank, Space::Staging, needs_bytes_);
  }
  if (draft.problem.shape().coded_wire && draft.problem.ranks() > 1) {
    coding_.emplace(draft);
  }
}

void Inputs::fetch(int step) {
  const int ranks = draft_.problem.ranks();
  Wave wave{std::vector<plan::Copy>(ranks), std::vector<plan::Code>(ranks), Transfers(ranks),
            Transfers(ranks), std::vector<std::vector<const Piece*>>(ranks)};
  if (step == 0) {
    share_flags(wave);
    share_mask_rows(wave);
    if (coding_) {
      std::vector<CopyRun> centres;
      coding_->share_centres(centres);
      for (const CopyRun& run : centres) {
        wave.transfers[run.from.rank()].push_back(run);
      }
    }
  }
  for (int worker = 0; worker < ranks; ++worker) {
    // A piece may come through another worker of its node. One node's pieces stay in the cache.
    if (draft_.nodes.index(worker) == 0) {
      for (const int member : draft_.nodes.members(draft_.nodes.of(worker))) {
        place(step, member);
      }
    }
    order(step, worker, wave);
  }
  for (int owner = 0; owner < ranks; ++owner) {
    send_from_owner(step, owner, wave);
    draft_.builder.add(owner, plan::Lane::Compute, std::move(wave.packs[owner]));
    draft_.builder.add(owner, std::move(wave.encodes[owner]));
  }
  const Slicing slicing = {has_sent_ ? Timing::Covered : Timing::Exposed,
                           mean_shard_bytes(draft_.problem)};
  has_sent_ = has_sent_ ||
              std::ranges::any_of(wave.wanted_from, [](auto& pieces) { return !pieces.empty(); });
  const std::vector<Staged> staged = add_transfers(
      draft_.builder, draft_.fabric, slicing, std::move(wave.transfers), std::move(wave.forwards));
  for (int sender = 0; sender < std::ssize(staged); ++sender) {
    const int last_step = sender < ranks ? shelves_.stock(step, sender, staged[sender]) : step;
    buffers_by_last_step_[last_step].push_back(staged[sender].buffer);
  }
}

void Inputs::order(int step, int worker, Wave& wave) {
  for (const Piece* piece : draft_.residency.arriving(step, worker)) {
    prefetch(piece->source);
  }
  for (const Piece* piece : draft_.residency.arriving(step, worker)) {
    if (is_in_place(draft_.problem, *piece)) {
      continue;
    }
    if (is_local(*piece)) {
      gather(draft_.residency.shard(piece->owner),
             draft_.caller(worker, piece->owner, piece->tensor, piece->plane), *piece->layout,
             piece->rows, RowKind::Elements, wave.packs[worker].runs);
    } else if (piece->source != nullptr) {
      send_from_relay(*piece, wave);
    } else {
      wave.wanted_from[piece->owner].push_back(piece);
    }
  }
}

bool Inputs::has_room_for(int step, std::int64_t limit_bytes) const {
  const Problem& problem = draft_.problem;
  for (int worker = 0; worker < problem.ranks(); ++worker) {
    std::int64_t bytes = draft_.builder.arena_in_use(worker);
    for (const Piece* piece : draft_.residency.arriving(step, worker)) {
      bytes += is_in_place(problem, *piece)
                   ? 0
                   : draft_.builder.bytes(piece->layout->rows(), kind_of(*piece));
    }
    if (bytes > limit_bytes) {
      return false;
    }
  }
  return true;
}

void Inputs::arrive(int step) {
  for (int worker = 0; coding_ && worker < draft_.problem.ranks(); ++worker) {
    std::map<int, std::vector<Piece*>, std::greater<>> coded;  // By last step.
    for (Piece* piece : draft_.residency.arriving(step, worker)) {
      if (kind_of(*piece) == RowKind::Coded) {
        coded[piece->last_step].push_back(piece);
      }
    }
    plan::Code decode;
    for (auto& [last_step, pieces] : coded) {
      buffers_by_last_step_[last_step].push_back(
          lay_out(worker, pieces, RowKind::Elements, &Piece::rows));
      for (const Piece* piece : pieces) {
        decode.runs.push_back(coding_->decode(*piece));
      }
    }
    draft_.builder.add(worker, std::move(decode));
  }
  for (const Address buffer : buffers_by_first_step_[step]) {
    draft_.builder.release(buffer);
  }
}

void Inputs::release(int step) {
  for (const Address buffer : buffers_by_last_step_[step]) {
    draft_.builder.release(buffer);
  }
}

void Inputs::share_flags(Wave& wave) const {
  const int ranks = draft_.problem.ranks();
  for (int owner = kText; owner < ranks; ++owner) {
    const auto index = draft_.residency.flags_index(owner);
    const std::int64_t count = draft_.problem.shape().batch * draft_.residency.shard(owner).rows();
    for (int rank = 0; index && count > 0 && rank < ranks; ++rank) {
      const Address to = flags_[rank] + *index;
      if (owner == rank || owner == kText) {
        wave.packs[rank].runs.push_back(
            {draft_.caller(rank, owner, Space::Valid, 0), to, count, RowKind::Byte});
      } else {
        wave.transfers[owner].push_back({flags_[owner] + *index, to, count, RowKind::Byte});
      }
    }
  }
}

/// All at once: they are small, and a few in each wave would cost it a batch of copies more.
void Inputs::share_mask_rows(Wave& wave) {
  if (!draft_.problem.is_dynamic()) {
    return;
  }
  const int ranks = draft_.problem.ranks();
  for (int rank = 0; rank < ranks; ++rank) {
    const std::int64_t rows =
        draft_.problem.shape().planes() * draft_.problem.shard(rank).query_blocks.size();
    mask_rows_.push_back(
        draft_.builder.allocate(rank, Space::Arena, draft_.builder.bytes(rows, RowKind::MaskRow)));
    append_run(wave.packs[rank].runs,
               {{rank, Space::MaskRows, 0}, mask_rows_[rank], rows, RowKind::MaskRow},
               draft_.builder.shape());
  }
  for (int step = 0; step < draft_.residency.steps(); ++step) {
    for (int worker = 0; worker < ranks; ++worker) {
      for (Queries* queries : draft_.residency.starting(step, worker)) {
        if (queries->owner != kText) {
          fetch_mask_rows(worker, *queries, wave);
        }
      }
    }
  }
}

void Inputs::fetch_mask_rows(int worker, Queries& queries, Wave& wave) {
  const std::int64_t rows = draft_.problem.shard(queries.owner).query_blocks.size();
  const std::int64_t bytes = draft_.builder.bytes(rows, RowKind::MaskRow);
  const Address packed = mask_rows_[queries.owner] + queries.plane * bytes;
  queries.mask_rows = packed;
  if (queries.owner != worker) {
    queries.mask_rows = draft_.builder.allocate(worker, Space::Arena, bytes);
    buffers_by_last_step_[queries.last_step].push_back(queries.mask_rows);
    wave.transfers[queries.owner].push_back({packed, queries.mask_rows, rows, RowKind::MaskRow});
  }
}

RowKind Inputs::kind_of(const Piece& piece) const {
  return is_local(piece) ? RowKind::Elements : plan::wire_kind(draft_.problem.shape());
}

void Inputs::place(int step, int worker) {
  std::map<int, std::vector<Piece*>, std::greater<>> copied;  // By last step.
  std::vector<Piece*> coded;
  for (Piece* piece : draft_.residency.arriving(step, worker)) {
    if (is_in_place(draft_.problem, *piece)) {
      piece->rows = draft_.caller(worker, piece->owner, piece->tensor, piece->plane);
    } else {
      (kind_of(*piece) == RowKind::Coded ? coded : copied[piece->last_step]).push_back(piece);
    }
  }
  for (auto& [last_step, pieces] : copied) {
    buffers_by_last_step_[last_step].push_back(
        lay_out(worker, pieces, RowKind::Elements, &Piece::rows));
    for (Piece* piece : pieces) {
      piece->travelled = piece->rows;
    }
  }
  buffers_by_first_step_[step].push_back(lay_out(worker, coded, RowKind::Coded, &Piece::travelled));
}

Address Inputs::lay_out(int worker, std::span<Piece*> pieces, RowKind kind,
                        Address Piece::* address) const {
  if (group_by_owner_) {
    std::ranges::stable_sort(pieces, {}, &Piece::owner);
  }
  std::int64_t rows = 0;
  for (const Piece* piece : pieces) {
    rows += piece->layout->rows();
  }
  const Address buffer =
      draft_.builder.allocate(worker, Space::Arena, draft_.builder.bytes(rows, kind));
  Address next = buffer;
  for (Piece* piece : pieces) {
    piece->*address = next;
    next = next + draft_.builder.bytes(piece->layout->rows(), kind);
  }
  return buffer;
}

void Inputs::send_from_relay(const Piece& piece, Wave& wave) const {
  const Piece& held = *piece.source;
  const bool is_new_convoy = piece.layout->rows() > held.layout->rows();
  Transfers& transfers = held.first_step == piece.first_step ? wave.forwards : wave.transfers;
  gather(*(is_new_convoy ? piece : held).layout, held.travelled, *piece.layout, piece.travelled,
         kind_of(piece), transfers[held.worker], gated_plane(piece));
}

void Inputs::send_from_owner(int step, int owner, Wave& wave) {
  const std::vector<const Piece*>& wanted = wave.wanted_from[owner];
  std::ranges::for_each(wanted, prefetch<Piece>);
  const std::vector<Parcel> parcels = make_parcels(draft_.fabric, shelves_, wanted);
  const TokenLayout& shard = draft_.residency.shard(owner);
  const RowKind kind = plan::wire_kind(draft_.problem.shape());
  // A router, which moves gated rows, cannot see the caller's tensors.
  const bool in_place =
      !coding_ && needs_bytes_ == 0 && can_upload_in_place(draft_, owner, parcels);
  Address outbox = draft_.builder.allocate(
      owner, Space::Arena, in_place ? 0 : draft_.builder.bytes(count_rows(parcels), kind));
  buffers_by_first_step_[step].push_back(outbox);
  for (const Parcel& parcel : parcels) {
    const TokenLayout layout(parcel.tokens);
    const Piece& any = *parcel.pieces.front();
    const Address tensor = draft_.caller(owner, owner, any.tensor, any.plane);
    if (coding_) {
      coding_->encode(any, parcel.tokens, outbox, wave.encodes[owner]);
    } else if (!in_place) {
      gather(shard, tensor, layout, outbox, kind, wave.packs[owner].runs);
    }
    const Shelves::Source source = {in_place ? shard : layout, in_place ? tensor : outbox};
    for (const Piece* piece : parcel.pieces) {
      if (shelves_.may_serve(*piece)) {
        shelves_.gather(*piece, source, {gated_plane(*piece)}, wave.transfers[owner]);
      } else {
        gather(source.layout, source.rows, *piece->layout, piece->travelled, kind,
               wave.transfers[owner], gated_plane(*piece));
      }
    }
    shelves_.expect(step, parcel.pieces, source);
    outbox = outbox + draft_.builder.bytes(layout.rows(), kind);
  }
}

void Inputs::gather(const TokenLayout& from_layout, Address from, const TokenLayout& to_layout,
                    Address to, RowKind kind, std::vector<CopyRun>& runs, int plane) const {
  const plan::Builder& builder = draft_.builder;
  const auto add = [&](std::int64_t from_row, std::int64_t rows, plan::Gate gate) {
    append_run(runs, {from + builder.bytes(from_row, kind), to, rows, kind, gate}, builder.shape());
    to = to + builder.bytes(rows, kind);
  };
  if (plane >= 0) {
    // Under a dynamic mask, both buffers have the whole shard.
    from_layout.for_each_block_share(
        builder.shape().key_block_size,
        [&](auto token, auto row, auto rows) { add(row, rows, plan::Gate{plane} + token); });
  } else if (from_layout.rows() == to_layout.rows()) {
    add(0, to_layout.rows(), {});
  } else {
    from_layout.for_each_run(to_layout.tokens().ranges(),
                             [&](TokenRange run, std::int64_t row) { add(row, run.size(), {}); });
  }
}

}  // namespace seqweave::planner
