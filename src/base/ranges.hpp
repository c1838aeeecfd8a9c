#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace seqweave {

/// The half-open interval [begin, end). `Unit` keeps logical and physical positions apart.
template <class Unit>
struct Range {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  std::int64_t size() const { return end - begin; }
  bool empty() const { return end <= begin; }
  Range overlap(Range other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  bool operator==(const Range&) const = default;
};

/// Logical: positions in the whole sequence, in the mask's order, with the text last.
using TokenRange = Range<struct TokenUnit>;
/// Logical: blocks of a mask.
using BlockRange = Range<struct BlockUnit>;
/// Physical: bytes of one memory.
using ByteRange = Range<struct ByteUnit>;

/// The first of some sorted, disjoint ranges that has `position` or later ones.
template <class Place>
Place first_reaching(Place from, Place end, std::int64_t position) {
  return std::partition_point(from, end, [=](auto range) { return range.end <= position; });
}

/// Advances in two lists of such ranges until both are at an overlap. Returns whether there is one.
template <class Place>
bool seek_overlap(Place& left, Place left_end, Place& right, Place right_end) {
  while (left != left_end && right != right_end) {
    if (left->end <= right->begin) {
      left = first_reaching(left, left_end, right->begin);
    } else if (right->end <= left->begin) {
      right = first_reaching(right, right_end, left->begin);
    } else {
      return true;
    }
  }
  return false;
}

/// Calls `visit(overlap, index in second)` for each overlap of two sorted lists of disjoint ranges.
template <class Interval, class Visit>
void for_each_overlap(std::span<const Interval> first, std::span<const Interval> second,
                      const Visit& visit) {
  auto left = first.begin();
  auto right = second.begin();
  while (seek_overlap(left, first.end(), right, second.end())) {
    visit(left->overlap(*right), right - second.begin());
    ++(left->end <= right->end ? left : right);
  }
}

/// Calls `visit(block, part)` for the part of `tokens` in each block of that size.
template <class Visit>
void for_each_block(TokenRange tokens, std::int64_t block_size, const Visit& visit) {
  for (std::int64_t block = tokens.begin / block_size; !tokens.empty(); ++block) {
    const std::int64_t end = std::min(tokens.end, (block + 1) * block_size);
    visit(block, TokenRange{tokens.begin, end});
    tokens.begin = end;
  }
}

/// Replaces ranges in any order by their union: sorted ranges that neither overlap nor touch.
template <class Interval>
void unite(std::vector<Interval>& ranges) {
  if (!std::ranges::is_sorted(ranges, {}, &Interval::begin)) {
    std::ranges::sort(ranges, {}, &Interval::begin);
  }
  std::size_t kept = 0;
  for (const Interval range : ranges) {
    if (kept > 0 && range.begin <= ranges[kept - 1].end) {
      ranges[kept - 1].end = std::max(ranges[kept - 1].end, range.end);
    } else if (!range.empty()) {
      ranges[kept++] = range;
    }
  }
  ranges.resize(kept);
}

/// A set of positions, held as sorted ranges that neither overlap nor touch.
template <class Interval>
class RangeSet {
 public:
  RangeSet() = default;
  explicit RangeSet(Interval range) { append(range); }

  /// The union of ranges in any order.
  explicit RangeSet(std::vector<Interval> ranges) : ranges_(std::move(ranges)) {
    unite(ranges_);
    ranges_.shrink_to_fit();
  }

  /// `range` must not begin before the last range does.
  void append(Interval range) {
    if (range.empty()) {
      return;
    }
    if (!ranges_.empty() && range.begin <= ranges_.back().end) {
      ranges_.back().end = std::max(ranges_.back().end, range.end);
    } else {
      ranges_.push_back(range);
    }
  }

  RangeSet united(const RangeSet& other) const {
    std::vector<Interval> both(ranges_.size() + other.ranges_.size());
    std::ranges::merge(ranges_, other.ranges_, both.begin(), {}, &Interval::begin,
                       &Interval::begin);
    return RangeSet(std::move(both));
  }

  RangeSet intersected(const RangeSet& other) const {
    RangeSet result;
    for_each_overlap(ranges(), other.ranges(), [&](Interval both, auto) { result.append(both); });
    return result;
  }

  /// `gaps` are sorted and disjoint.
  RangeSet without(std::span<const Interval> gaps) const {
    RangeSet result;
    for (Interval rest : ranges_) {
      const Interval whole = rest;
      for_each_overlap(std::span(&whole, 1), gaps, [&](Interval gap, auto) {
        result.append({rest.begin, gap.begin});
        rest.begin = gap.end;
      });
      result.append(rest);
    }
    return result;
  }

  std::int64_t size() const {
    std::int64_t total = 0;
    for (const Interval range : ranges_) {
      total += range.size();
    }
    return total;
  }

  bool empty() const { return ranges_.empty(); }
  std::span<const Interval> ranges() const { return ranges_; }
  bool operator==(const RangeSet&) const = default;

 private:
  std::vector<Interval> ranges_;
};

using TokenSet = RangeSet<TokenRange>;

}  // namespace seqweave
