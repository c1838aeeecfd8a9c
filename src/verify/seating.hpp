#pragma once

#include <vector>

#include "problem/problem.hpp"

namespace seqweave::verify {

/// Seats count through the ranks' shards, one after another, and then through the text. Rows that
/// lie together in a plan have few runs of seats, however scattered their tokens are.
using SeatRange = Range<struct SeatUnit>;
using SeatSet = RangeSet<SeatRange>;

/// Which token has which seat.
class Seating {
 public:
  explicit Seating(const Problem& problem);

  SeatRange shard(int rank) const { return shards_[rank]; }
  SeatRange text() const { return text_; }

  /// Calls `visit(tokens)` for each run of the tokens in those seats, in the seats' order.
  template <class Visit>
  void for_each_run(SeatRange seats, const Visit& visit) const {
    by_seat_.translate({&seats, 1}, visit);
  }

  /// Those of the text, and of those of `tokens` that precede it.
  SeatSet with_text(const TokenSet& tokens) const;

 private:
  template <class From, class To>
  struct Table {
    std::vector<From> runs;  ///< Sorted and disjoint.
    std::vector<std::int64_t> shifts;

    void append(From run, To image) {
      if (!run.empty()) {
        runs.push_back(run);
        shifts.push_back(image.begin - run.begin);
      }
    }

    template <class Visit>
    void translate(std::span<const From> wanted, const Visit& visit) const {
      for_each_overlap(wanted, std::span(runs), [&](From part, auto index) {
        visit(To{part.begin + shifts[index], part.end + shifts[index]});
      });
    }
  };

  std::vector<SeatRange> shards_;
  SeatRange text_;
  Table<SeatRange, TokenRange> by_seat_;
  Table<TokenRange, SeatRange> by_token_;  ///< Without the text.
};

}  // namespace seqweave::verify
