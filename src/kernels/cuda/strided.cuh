#pragma once

#include "kernels/gpu/tile.hpp"
#include "kernels/rows.hpp"

namespace seqweave::kernels::cuda {

using gpu::kWarpLanes;

constexpr int kThreads = 256;

/// A tensor with its strides in bytes, seen in units that one thread moves at once.
struct Strided {
  char* data;
  const std::int32_t* row_order;
  std::int64_t batch_stride;
  std::int64_t token_stride;
  std::int64_t head_stride;
  std::int64_t unit_stride;
  int unit_bytes;
  int units;  ///< In a row.

  __device__ int token(int row) const { return row_order != nullptr ? row_order[row] : row; }
  __device__ char* at(std::int64_t batch, std::int64_t token, std::int64_t head,
                      std::int64_t unit) const {
    return data + batch * batch_stride + token * token_stride + head * head_stride +
           unit * unit_stride;
  }
};

/// Units are single elements.
inline Strided by_elements(const RowTensor& row_tensor) {
  const Tensor& tensor = row_tensor.tensor;
  const auto size = static_cast<int>(element_bytes(tensor.type));
  return {static_cast<char*>(tensor.data),
          row_tensor.row_order,
          tensor.strides[0] * size,
          tensor.strides[1] * size,
          tensor.strides[2] * size,
          tensor.strides[3] * size,
          size,
          static_cast<int>(tensor.channels())};
}

/// Units are 16 bytes where the layout allows that, and otherwise single elements.
inline Strided by_vectors(const RowTensor& row_tensor) {
  constexpr int kVectorBytes = sizeof(uint4);
  Strided strided = by_elements(row_tensor);
  const std::int64_t row_bytes = strided.units * strided.unit_bytes;
  const std::int64_t alignment = reinterpret_cast<std::intptr_t>(strided.data) |
                                 strided.batch_stride | strided.token_stride | strided.head_stride |
                                 row_bytes;
  if (strided.unit_stride == strided.unit_bytes && alignment % kVectorBytes == 0) {
    strided.units = static_cast<int>(row_bytes / kVectorBytes);
    strided.unit_stride = strided.unit_bytes = kVectorBytes;
  }
  return strided;
}

}  // namespace seqweave::kernels::cuda
