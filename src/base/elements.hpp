#pragma once

#include <bit>
#include <cstdint>

#include "seqweave/tensor.hpp"

// Conversions between float and the 16-bit element types on the host. They round to nearest even
// and have no branches that would stop a loop over them from vectorising.

namespace seqweave {

inline float bfloat16_to_float(std::uint16_t bits) {
  return std::bit_cast<float>(std::uint32_t{bits} << 16U);
}

inline std::uint16_t float_to_bfloat16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t rounded = (bits + 0x7FFFU + ((bits >> 16U) & 1U)) >> 16U;
  return static_cast<std::uint16_t>((bits & 0x7FFFFFFFU) > 0x7F800000U ? 0x7FC0U : rounded);
}

inline float float16_to_float(std::uint16_t bits) {
  const std::uint32_t sign = (bits & 0x8000U) << 16U;
  const std::uint32_t magnitude = bits & 0x7FFFU;
  const float subnormal = static_cast<float>(static_cast<std::int32_t>(magnitude)) * 0x1p-24F;
  const std::uint32_t rebias = magnitude >= 0x7C00U ? 224U << 23U : 112U << 23U;
  const std::uint32_t wide =
      magnitude < 0x400U ? std::bit_cast<std::uint32_t>(subnormal) : (magnitude << 13U) + rebias;
  return std::bit_cast<float>(sign | wide);
}

inline std::uint16_t float_to_float16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = bits & 0x7FFFFFFFU;
  // Beside 0.5 a float's last place is 2^-24, so the addition rounds to a subnormal half.
  const std::uint32_t subnormal =
      std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3F000000U;
  const std::uint32_t normal =
      (magnitude - (112U << 23U) + 0xFFFU + ((magnitude >> 13U) & 1U)) >> 13U;
  const std::uint32_t finite = magnitude < (113U << 23U) ? subnormal : normal;
  const std::uint32_t special = magnitude > 0x7F800000U ? 0x7E00U : 0x7C00U;
  return static_cast<std::uint16_t>(((bits >> 16U) & 0x8000U) |
                                    (magnitude < (143U << 23U) ? finite : special));
}

/// Widens `count` consecutive floating-point elements, from element `first` of `data`.
void load_floats(ElementType type, const void* data, std::int64_t first, std::int64_t count,
                 float* values);

/// Rounds `count` floats into consecutive elements, from element `first` of `data`.
void store_floats(ElementType type, void* data, std::int64_t first, std::int64_t count,
                  const float* values);

}  // namespace seqweave
