#pragma once

#include <fmt/format.h>

#include <array>
#include <cstdint>
#include <string>

namespace seqweave::report {

/// Such as "1.25 GB".
inline std::string show_bytes(std::int64_t bytes) {
  constexpr std::array kUnits = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
  auto value = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; value >= 999.5; ++unit) {
    value /= 1000;
  }
  return fmt::format("{:.3g} {}", value, kUnits.at(unit));
}

/// Such as "47.1 ms".
inline std::string show_seconds(double seconds) {
  return seconds >= 0.9995 ? fmt::format("{:.2f} s", seconds)
                           : fmt::format("{:.3g} ms", 1e3 * seconds);
}

}  // namespace seqweave::report
