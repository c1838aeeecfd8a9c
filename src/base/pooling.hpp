#pragma once

#include <cstdint>

// The arithmetic of block means, for the host and the device. Sums are in fixed point, where
// addition is associative, so a mean has the same bits however its block is split between ranks.

namespace seqweave {

/// A whole block's entry: `head_dim` floats, NaN if the block has no valid token.
constexpr std::int64_t mean_entry_bytes(std::int64_t head_dim) { return head_dim * 4; }

/// A part's entry: `head_dim` sums, the count of valid tokens, and padding, all of 64 bits.
constexpr std::int64_t sum_entry_bytes(std::int64_t head_dim) { return (head_dim + 2) * 8; }

/// In steps of 2^-24. Values beyond 2^24, and NaN, count as 0.
constexpr std::int64_t to_fixed_point(float value) {
  return value > -0x1p24F && value < 0x1p24F ? static_cast<std::int64_t>(value * 0x1p24F) : 0;
}

/// NaN for no tokens.
constexpr float mean_of(std::int64_t sum, std::int64_t count) {
  return static_cast<float>(sum) * 0x1p-24F / static_cast<float>(count);
}

}  // namespace seqweave
