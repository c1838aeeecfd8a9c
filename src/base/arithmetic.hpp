#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace seqweave {

/// For `value` >= 0 and `step` > 0.
constexpr std::int64_t ceil_div(std::int64_t value, std::int64_t step) {
  return (value + step - 1) / step;
}

constexpr std::int64_t round_up(std::int64_t value, std::int64_t step) {
  return ceil_div(value, step) * step;
}

/// The upper one, of an even count.
inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace seqweave
