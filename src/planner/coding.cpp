#include "planner/coding.hpp"

namespace seqweave::planner {

Coding::Coding(const Draft& draft) : draft_(draft) {
  const int ranks = draft.problem.ranks();
  for (int rank = 0; rank < ranks; ++rank) {
    centres_.push_back(
        draft.builder.allocate(rank, plan::Space::Arena, draft.builder.bytes(ranks * rows_each())));
  }
}

std::int64_t Coding::rows_each() const { return plan::centre_rows(draft_.problem.shape()); }

plan::Address Coding::centres(int holder, int owner) const {
  return centres_[holder] + draft_.builder.bytes(owner * rows_each());
}

plan::Address Coding::centre(int holder, const Piece& piece) const {
  const int tensor = static_cast<int>(piece.tensor) - static_cast<int>(plan::Space::Query);
  return centres(holder, piece.owner) +
         draft_.builder.bytes(tensor * draft_.problem.shape().planes() + piece.plane);
}

void Coding::share_centres(std::vector<plan::CopyRun>& transfers) const {
  for (int owner = 0; owner < std::ssize(centres_); ++owner) {
    if (draft_.problem.shard(owner).rows == 0) {
      continue;
    }
    draft_.builder.add(owner, plan::FindCentres{centres(owner, owner)});
    for (int rank = 0; rank < std::ssize(centres_); ++rank) {
      if (rank != owner) {
        transfers.push_back({centres(owner, owner), centres(rank, owner), rows_each()});
      }
    }
  }
}

void Coding::encode(const Piece& piece, const TokenSet& tokens, plan::Address to,
                    plan::Code& code) const {
  const plan::Builder& builder = draft_.builder;
  const plan::Address tensor = draft_.caller(piece.owner, piece.owner, piece.tensor, piece.plane);
  std::int64_t next_row = -1;
  draft_.residency.shard(piece.owner).for_each_run(tokens.ranges(), [&](auto run, auto row) {
    if (row != next_row) {
      code.runs.push_back({tensor + builder.bytes(row), to, 0, centre(piece.owner, piece)});
    }
    code.runs.back().rows += run.size();
    next_row = row + run.size();
    to = to + builder.bytes(run.size(), plan::RowKind::Coded);
  });
}

plan::CodeRun Coding::decode(const Piece& piece) const {
  return {piece.rows, piece.travelled, piece.layout->rows(), centre(piece.worker, piece)};
}

}  // namespace seqweave::planner
