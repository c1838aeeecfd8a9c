#pragma once

#include <cuda.h>

#include <span>

#include "kernels/gpu/tile.hpp"
#include "kernels/gpu/variant.hpp"

// What the host and the Hopper kernel agree on.

namespace seqweave::kernels::sm90 {

/// One TMA load moves `gpu::kPieceRows` rows of this many channels: the 128 bytes of a swizzle.
constexpr int kBoxChannels = 64;

/// The tensors of one operand, one for each set.
///
/// A map has the axes (channel, row in window, window start, head, batch), and the two middle ones
/// both step by a token. A box at (count - 64, first) is then 64 - count rows of zeros, followed by
/// `count` rows from `first` on, anywhere in the tensor.
///
/// Putting the zeros last would need a base address before the tensor. That faults where nothing
/// is mapped there, although no row is read from it.
struct OperandMaps {
  std::array<CUtensorMap, kTensorSets> maps;
  std::array<int, kTensorSets> last_head;  ///< Lets an extent of 1 serve every head.
  std::array<int, kTensorSets> last_batch;
};

struct Parameters {
  OperandMaps query;
  OperandMaps key;
  OperandMaps value;
  gpu::Problem problem;
};

/// Each takes one `Parameters`.
std::span<const gpu::Variant> variants();

}  // namespace seqweave::kernels::sm90
