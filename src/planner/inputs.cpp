#include "planner/inputs.hpp"

#include "planner/routing.hpp"

namespace seqweave::planner {

using plan::Address;
using plan::CopyRun;
using plan::RowKind;
using plan::Space;

Inputs::Inputs(const Draft& draft) : draft_(draft) {
  // The flags come first in the arena, where the kernels' 32-bit indices reach them.
  for (int rank = 0; rank < draft.problem.ranks(); ++rank) {
    flags_.push_back(draft.builder.allocate(rank, Space::Arena, draft.residency.flags()));
  }
}

void Inputs::fetch(int step) {
  const int ranks = draft_.problem.ranks();
  Traffic traffic{std::vector<plan::Copy>(ranks), {}};
  if (step == 0) {
    share_flags(traffic);
  }
  std::vector<std::vector<const Piece*>> wanted_from(ranks);
  for (int worker = 0; worker < ranks; ++worker) {
    place(step, worker);
    for (const Piece* piece : draft_.residency.arriving(step, worker)) {
      if (piece->rows.space() != Space::Arena) {
        continue;
      }
      if (piece->owner == worker || piece->owner == kText) {
        gather(draft_.residency.shard(piece->owner),
               draft_.caller(worker, piece->owner, piece->tensor, piece->plane), *piece->layout,
               piece->rows, traffic.packs[worker].runs);
      } else if (piece->relay) {
        const Piece* held =
            draft_.residency.find(*piece->relay, piece->plane, piece->tensor, piece->owner);
        gather(*held->layout, held->rows, *piece->layout, piece->rows, traffic.transfers);
      } else {
        wanted_from[piece->owner].push_back(piece);
      }
    }
  }
  for (int owner = 0; owner < ranks; ++owner) {
    send_from_owner(step, owner, wanted_from[owner], traffic);
    draft_.builder.add(owner, plan::Lane::Compute, std::move(traffic.packs[owner]));
  }
  for (const Address staging :
       add_transfers(draft_.builder, draft_.fabric, std::move(traffic.transfers))) {
    buffers_by_last_step_[step].push_back(staging);
  }
}

void Inputs::release(int step) {
  for (const Address buffer : buffers_by_last_step_[step]) {
    draft_.builder.release(buffer);
  }
}

void Inputs::share_flags(Traffic& traffic) const {
  const int ranks = draft_.problem.ranks();
  for (int owner = kText; owner < ranks; ++owner) {
    const auto index = draft_.residency.flags_index(owner);
    const std::int64_t count = draft_.problem.shape().batch * draft_.residency.shard(owner).rows();
    for (int rank = 0; index && count > 0 && rank < ranks; ++rank) {
      const Address to = flags_[rank] + *index;
      if (owner == rank || owner == kText) {
        traffic.packs[rank].runs.push_back(
            {draft_.caller(rank, owner, Space::Valid, 0), to, count, RowKind::Flag});
      } else {
        traffic.transfers.push_back({flags_[owner] + *index, to, count, RowKind::Flag});
      }
    }
  }
}

void Inputs::place(int step, int worker) {
  std::vector<Piece*> copied;
  std::int64_t rows = 0;
  int last_step = step;
  for (Piece* piece : draft_.residency.arriving(step, worker)) {
    const bool local = piece->owner == worker || piece->owner == kText;
    if (local && draft_.problem.shard(worker).in_place) {
      piece->rows = draft_.caller(worker, piece->owner, piece->tensor, piece->plane);
    } else {
      copied.push_back(piece);
      rows += piece->layout->rows();
      last_step = std::max(last_step, piece->last_step);
    }
  }
  Address inbox = draft_.builder.allocate(worker, Space::Arena, draft_.builder.bytes(rows));
  buffers_by_last_step_[last_step].push_back(inbox);
  for (Piece* piece : copied) {
    piece->rows = inbox;
    inbox = inbox + draft_.builder.bytes(piece->layout->rows());
  }
}

void Inputs::send_from_owner(int step, int owner, const std::vector<const Piece*>& wanted,
                             Traffic& traffic) {
  // Rows that several workers want are packed once.
  std::map<std::pair<int, Space>, std::vector<const Piece*>> by_tensor;
  for (const Piece* piece : wanted) {
    by_tensor[{piece->plane, piece->tensor}].push_back(piece);
  }
  std::vector<TokenLayout> layouts;
  std::int64_t rows = 0;
  for (const auto& [unused, pieces] : by_tensor) {
    TokenSet tokens;
    for (const Piece* piece : pieces) {
      tokens = tokens.united(piece->layout->tokens());
    }
    rows += layouts.emplace_back(std::move(tokens)).rows();
  }
  Address outbox = draft_.builder.allocate(owner, Space::Arena, draft_.builder.bytes(rows));
  buffers_by_last_step_[step].push_back(outbox);
  auto layout = layouts.begin();
  for (const auto& [which, pieces] : by_tensor) {
    gather(draft_.residency.shard(owner), draft_.caller(owner, owner, which.second, which.first),
           *layout, outbox, traffic.packs[owner].runs);
    for (const Piece* piece : pieces) {
      gather(*layout, outbox, *piece->layout, piece->rows, traffic.transfers);
    }
    outbox = outbox + draft_.builder.bytes(layout->rows());
    ++layout;
  }
}

void Inputs::gather(const TokenLayout& from_layout, Address from, const TokenLayout& to_layout,
                    Address to, std::vector<CopyRun>& runs) const {
  const plan::Builder& builder = draft_.builder;
  from_layout.for_each_run(to_layout.tokens().ranges(), [&](TokenRange run, std::int64_t row) {
    append_run(runs, {from + builder.bytes(row), to, run.size()}, builder.shape());
    to = to + builder.bytes(run.size());
  });
}

}  // namespace seqweave::planner
