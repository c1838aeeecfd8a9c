#pragma once

#include <cstdint>
#include <functional>
#include <ranges>
#include <string_view>
#include <type_traits>

namespace seqweave {

/// A 64-bit fingerprint, the same in every process that runs the same build.
class Hash {
 public:
  Hash& add(std::uint64_t word) {
    value_ = (value_ ^ word) * 0x9E3779B97F4A7C15ULL + 1;
    value_ ^= value_ >> 29U;
    return *this;
  }

  template <std::ranges::contiguous_range Values>
  Hash& add(const Values& values) {
    using Value = std::ranges::range_value_t<Values>;
    static_assert(std::has_unique_object_representations_v<Value>, "padding would be hashed");
    const auto* bytes = reinterpret_cast<const char*>(std::ranges::data(values));
    return add(std::hash<std::string_view>{}({bytes, std::ranges::size(values) * sizeof(Value)}));
  }

  std::uint64_t value() const { return value_; }

 private:
  std::uint64_t value_ = 0x243F6A8885A308D3ULL;
};

}  // namespace seqweave
