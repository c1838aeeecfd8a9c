#include "planner/shelves.hpp"

#include <utility>

namespace seqweave::planner {

using plan::Address;

Shelves::Shelves(const Draft& draft)
    : draft_(draft),
      kind_(plan::wire_kind(draft.problem.shape())),
      row_bytes_(draft.builder.bytes(1, kind_)),
      expected_(draft.problem.ranks()) {
  if (!draft.fabric.has(Route::Staged)) {
    return;
  }
  for (int step = 0; step < draft.residency.steps(); ++step) {
    for (int worker = 0; worker < draft.problem.ranks(); ++worker) {
      for (const Piece* piece : draft.residency.arriving(step, worker)) {
        if (is_staged(*piece)) {
          shelves_[label_of(*piece)].last_step = step;
        }
      }
    }
  }
}

bool Shelves::is_staged(const Piece& piece) const {
  // Queries have only one worker.
  return piece.source == nullptr && !is_local(piece) && piece.tensor != plan::Space::Query &&
         draft_.fabric.route(piece.owner, piece.worker) == Route::Staged;
}

bool Shelves::may_serve(const Piece& piece) const {
  return is_staged(piece) && !shelves_.at(label_of(piece)).tokens.empty();
}

TokenSet Shelves::missing(const Piece& piece) const {
  return piece.layout->tokens().without(shelves_.at(label_of(piece)).tokens);
}

void Shelves::gather(const Piece& piece, Source source, plan::Gate gate,
                     std::vector<plan::CopyRun>& runs) const {
  const auto add = [&](TokenRange run, Address from) {
    runs.push_back({from, piece.travelled + piece.layout->row_of(run.begin) * row_bytes_,
                    run.size(), kind_, gate + run.begin});
  };
  const Shelf& shelf = shelves_.at(label_of(piece));
  for_each_overlap(
      piece.layout->tokens().ranges(), std::span(shelf.tokens), [&](TokenRange run, auto index) {
        add(run, shelf.rows[index] + (run.begin - shelf.tokens[index].begin) * row_bytes_);
      });
  source.layout.for_each_run(missing(piece).ranges(), [&](TokenRange run, std::int64_t row) {
    add(run, source.rows + row * row_bytes_);
  });
}

void Shelves::expect(int step, std::span<const Piece* const> pieces, Source source) {
  const auto found = shelves_.find(label_of(*pieces.front()));
  if (found == shelves_.end() || found->second.last_step <= step) {
    return;
  }
  TokenSet going_up;
  for (const Piece* piece : pieces) {
    if (is_staged(*piece)) {
      going_up = going_up.united(missing(*piece));
    }
  }
  source.layout.for_each_run(going_up.ranges(), [&](TokenRange run, std::int64_t row) {
    expected_[pieces.front()->owner].push_back(
        {&found->second, run, source.rows + row * row_bytes_});
  });
}

int Shelves::stock(int step, int owner, const Staged& staged) {
  int last_step = step;
  for (const Expected& expected : std::exchange(expected_[owner], {})) {
    Shelf& shelf = *expected.shelf;
    last_step = std::max(last_step, shelf.last_step);
    const ByteRange whole = expected.from.span(expected.tokens.size() * row_bytes_);
    for_each_overlap(std::span(&whole, 1), std::span(staged.sources), [&](auto part, auto index) {
      const std::int64_t first = expected.tokens.begin + (part.begin - whole.begin) / row_bytes_;
      const auto next = std::ranges::lower_bound(shelf.tokens, first, {}, &TokenRange::begin);
      shelf.rows.insert(shelf.rows.begin() + (next - shelf.tokens.begin()),
                        staged.places[index] + (part.begin - staged.sources[index].begin));
      shelf.tokens.insert(next, {first, first + part.size() / row_bytes_});
    });
  }
  return last_step;
}

}  // namespace seqweave::planner
