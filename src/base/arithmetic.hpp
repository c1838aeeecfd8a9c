#pragma once

#include <cstdint>

namespace seqweave {

/// For `value` >= 0 and `step` > 0.
constexpr std::int64_t ceil_div(std::int64_t value, std::int64_t step) {
  return (value + step - 1) / step;
}

constexpr std::int64_t round_up(std::int64_t value, std::int64_t step) {
  return ceil_div(value, step) * step;
}

}  // namespace seqweave
