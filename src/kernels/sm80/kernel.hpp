#pragma once

#include <span>

#include "kernels/gpu/tile.hpp"
#include "kernels/gpu/variant.hpp"

// What the host and the mma.sync kernel agree on.

namespace seqweave::kernels::sm80 {

/// The tensors of one operand, one for each set.
using OperandRows = std::array<gpu::StridedRows, kTensorSets>;

struct Parameters {
  OperandRows query;
  OperandRows key;
  OperandRows value;
  gpu::Problem problem;
};

/// Each takes one `Parameters`.
std::span<const gpu::Variant> variants();

}  // namespace seqweave::kernels::sm80
