#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/fail.hpp"

namespace seqweave {

/// A copy of `order`, the model-order token at each position of a mask. Throws unless it is a
/// permutation.
inline std::vector<std::int32_t> checked_token_order(std::span<const std::int32_t> order) {
  std::vector<bool> seen(order.size());
  for (std::size_t position = 0; position < order.size(); ++position) {
    const std::int32_t token = order[position];
    if (token < 0 || token >= std::ssize(order) || seen[token]) {
      fail("token_order[{}] is {}; expected each of 0 to {} once", position, token,
           order.size() - 1);
    }
    seen[token] = true;
  }
  return {order.begin(), order.end()};
}

/// An empty `order`, which stands for the model's, fits any length.
inline void check_order_fits(std::span<const std::int32_t> order, std::int64_t tokens) {
  if (!order.empty() && std::ssize(order) != tokens) {
    fail("mask has a token_order of {} tokens; expected the {} of the whole sequence, without text",
         order.size(), tokens);
  }
}

}  // namespace seqweave
