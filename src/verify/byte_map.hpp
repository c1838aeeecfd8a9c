#pragma once

#include <iterator>
#include <limits>
#include <map>

#include "base/ranges.hpp"

namespace seqweave {

/// A `Value` for every byte of a memory, stored by segments. All bytes start as `Value{}`.
template <class Value>
class ByteMap {
 public:
  /// Calls `visit(segment, value)` on the segments that make up `bytes`; it may change the value.
  template <class Visit>
  void visit(ByteRange bytes, const Visit& visit) {
    const auto end = cut(bytes.end);
    for (auto segment = cut(bytes.begin); segment != end; ++segment) {
      visit(ByteRange{segment->first, std::next(segment)->first}, segment->second);
    }
  }

  void assign(ByteRange bytes, Value value) {
    if (bytes.empty()) {
      return;
    }
    const auto end = cut(bytes.end);
    const auto first = cut(bytes.begin);
    first->second = std::move(value);
    segments_.erase(std::next(first), end);
  }

 private:
  auto cut(std::int64_t position) {
    const auto holder = std::prev(segments_.upper_bound(position));
    return holder->first == position
               ? holder
               : segments_.emplace_hint(std::next(holder), position, holder->second);
  }

  std::map<std::int64_t, Value> segments_{{std::numeric_limits<std::int64_t>::min(), Value{}}};
};

}  // namespace seqweave
