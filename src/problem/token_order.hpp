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

}  // namespace seqweave
