#pragma once

#include <cstdint>
#include <random>

namespace seqweave::placement {

/// The same numbers everywhere: the standard fixes its engines, but not its distributions.
class Random {
 public:
  /// In [0, count).
  int below(std::int64_t count) { return static_cast<int>((engine_() >> 32U) * count >> 32U); }
  /// In [0, 1).
  double fraction() { return static_cast<double>(engine_() >> 11U) * 0x1p-53; }

 private:
  std::mt19937_64 engine_;
};

}  // namespace seqweave::placement
