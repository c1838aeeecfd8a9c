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

  /// Which of some sorted, disjoint ranges has all the tokens, if one does.
  std::optional<std::ptrdiff_t> holder_among(std::span<const TokenRange> ranges) const {
    const auto holder = std::ranges::lower_bound(ranges, hull_.end, {}, &TokenRange::end);
    if (holder == ranges.end() || holder->begin > hull_.begin) {
      return std::nullopt;
    }
    return holder - ranges.begin();
  }

  /// `token` must be here.
  std::int64_t row_of(std::int64_t token) const {
    const auto ranges = tokens_.ranges();
    const auto holder = std::ranges::upper_bound(ranges, token, {}, &TokenRange::end);
    return first_rows_[holder - ranges.begin()] + token - holder->begin;
  }

 private:
  TokenSet tokens_;
  std::vector<std::int64_t> first_rows_;
  std::int64_t rows_ = 0;
  TokenRange hull_;
};

}  // namespace seqweave::planner
