#pragma once

#include <array>
#include <span>
#include <vector>

#include "runtime/program.hpp"
#include "runtime/workspace.hpp"

namespace seqweave::runtime {

/// The caller's side of one call.
struct Call {
  std::array<Tensor, kernels::kRowTensors> tensors;  ///< By `tensor_index`; absent ones empty.
  float scale = 1.0F;
  bool counts = true;  ///< Whether the executor's `bytes_moved` is to describe it.

  Tensor& operator[](plan::Space space) { return tensors[tensor_index(space)]; }
  const Tensor& operator[](plan::Space space) const { return tensors[tensor_index(space)]; }
};

// A program holds no addresses. These find them, in the caller's tensors and the workspace.

kernels::AttentionTensors bind_attention(const Program& program, const Call& call,
                                         const Workspace& workspace);
kernels::RowMemory bind_rows(const Program& program, const Call& call, const Workspace& workspace);
void bind_uploads(std::span<const Upload> uploads, const Call& call, const Workspace& workspace,
                  std::vector<device::StridedCopy>& copies);

}  // namespace seqweave::runtime
