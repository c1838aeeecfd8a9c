#pragma once

#include <array>

#include "seqweave/tensor.hpp"

namespace seqweave::kernels {

/// The rotary embedding of a model's queries and keys: channels 2i and 2i + 1 turn by angle i.
/// All tensors are on one GPU.
struct Rotation {
  /// bfloat16 or float16, of one type and shape, with any strides. Channels are a multiple of 8.
  std::array<Tensor, 2> inputs;
  /// Like the inputs, but packed, aligned to 16 bytes, and apart from them.
  std::array<Tensor, 2> outputs;
  /// float32, with half as many channels and any strides; 0 along an axis that shares its angles.
  Tensor cos;
  Tensor sin;
};

/// Enqueues one kernel on the cudaStream_t. It computes in float32, and rounds once.
void rotate_on_gpu(const Rotation& rotation, void* stream);

}  // namespace seqweave::kernels
