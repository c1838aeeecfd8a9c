#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels/cuda/strided.cuh"

// Rows of 16-bit elements, of which each lane takes eight.

namespace seqweave::kernels::cuda {

constexpr int kLaneChannels = 8;

/// A lane's channels.
union Elements {
  uint4 vector;
  std::uint16_t each[kLaneChannels];
};

__device__ inline float widen(std::uint16_t bits, bool half) {
  return half ? __half2float(__ushort_as_half(bits)) : __bfloat162float(__ushort_as_bfloat16(bits));
}

/// `tensor` comes from `by_vectors`.
__device__ inline Elements read_lane(const Strided& tensor, int batch, int row, int head,
                                     int lane) {
  const int token = tensor.token(row);
  Elements elements;
  if (tensor.unit_bytes == sizeof(uint4)) {
    elements.vector = *reinterpret_cast<const uint4*>(tensor.at(batch, token, head, lane));
    return elements;
  }
#pragma unroll
  for (int index = 0; index < kLaneChannels; ++index) {
    elements.each[index] = *reinterpret_cast<const std::uint16_t*>(
        tensor.at(batch, token, head, lane * kLaneChannels + index));
  }
  return elements;
}

}  // namespace seqweave::kernels::cuda
