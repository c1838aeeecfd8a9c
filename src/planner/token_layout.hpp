#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "base/ranges.hpp"

namespace seqweave::planner {

/// A set of tokens stored in order, one a row, with no gaps.
class TokenLayout {
 public:
  explicit TokenLayout(TokenSet tokens) : tokens_(std::move(tokens)) {
    for (const TokenRange range : tokens_.ranges()) {
      first_rows_.push_back(rows_);
      rows_ += range.size();
      hull_ = {tokens_.ranges().front().begin, range.end};
    }
  }

  const TokenSet& tokens() const { return tokens_; }
  std::int64_t rows() const { return rows_; }

  /// Calls `visit(tokens, row of the first)` for each run of the `wanted` tokens that is here.
  template <class Visit>
  void for_each_run(std::span<const TokenRange> wanted, const Visit& visit) const {
    for_each_overlap(wanted, tokens_.ranges(), [&](TokenRange run, std::ptrdiff_t index) {
      visit(run, first_rows_[index] + run.begin - tokens_.ranges()[index].begin);
    });
  }

  /// Calls `visit(index, first row, rows)` for each of the `wanted` ranges that has tokens here.
  /// Their rows lie together however scattered they are, so the cost does not grow with their runs.
  template <class Visit>
  void for_each_share(std::span<const TokenRange> wanted, const Visit& visit) const {
    const auto ranges = tokens_.ranges();
    auto want = wanted.begin();
    auto here = ranges.begin();
    for (; seek_overlap(want, wanted.end(), here, ranges.end()); ++want) {
      const std::int64_t row = row_in(here, want->begin);
      here = first_reaching(here, ranges.end(), want->end);
      visit(want - wanted.begin(), row, row_in(here, want->end) - row);
    }
  }

  /// The same for blocks of that size, with `visit(first token, first row, rows)`.
  template <class Visit>
  void for_each_block_share(std::int64_t block_size, const Visit& visit) const {
    const auto ranges = tokens_.ranges();
    std::int64_t block_end = 0;
    std::int64_t row = 0;
    for (auto here = ranges.begin(); here != ranges.end();) {
      const std::int64_t token = std::max(block_end, here->begin);
      block_end = (token / block_size + 1) * block_size;
      here = first_reaching(here, ranges.end(), block_end);
      const std::int64_t first_row = std::exchange(row, row_in(here, block_end));
      visit(token, first_row, row - first_row);
    }
  }

  /// Which of some sorted, disjoint ranges has all the tokens, if one does.
  std::optional<std::ptrdiff_t> holder_among(std::span<const TokenRange> ranges) const {
    const auto holder = std::ranges::lower_bound(ranges, hull_.end, {}, &TokenRange::end);
    if (holder == ranges.end() || holder->begin > hull_.begin) {
      return std::nullopt;
    }
    return holder - ranges.begin();
  }

  /// That of the next token, if `token` is not here.
  std::int64_t row_of(std::int64_t token) const {
    const auto ranges = tokens_.ranges();
    return row_in(first_reaching(ranges.begin(), ranges.end(), token), token);
  }

 private:
  /// `range` is the first that reaches `token`.
  std::int64_t row_in(std::span<const TokenRange>::iterator range, std::int64_t token) const {
    const auto ranges = tokens_.ranges();
    return range == ranges.end() ? rows_
                                 : first_rows_[range - ranges.begin()] +
                                       std::max<std::int64_t>(token - range->begin, 0);
  }

  TokenSet tokens_;
  std::vector<std::int64_t> first_rows_;
  std::int64_t rows_ = 0;
  TokenRange hull_;
};

}  // namespace seqweave::planner
