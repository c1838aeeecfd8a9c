#pragma once

#include <cuda_runtime_api.h>

#include "kernels/rows.hpp"

// The launchers of rows.cu. Tables are on the device; each returns the status of its launch.

namespace seqweave::kernels::cuda {

/// No run of a pack table is longer, so that one block can take one run.
constexpr int kPackRunRows = 256;

cudaError_t load_row_kernels();

cudaError_t launch_pack(const PackRun* runs, int count, PackDirection direction,
                        const RowMemory& memory, cudaStream_t stream);

cudaError_t launch_merge(const MergeRun* runs, int count, int most_rows, ElementType type,
                         int head_dim, std::byte* arena, cudaStream_t stream);

cudaError_t launch_spoil(const std::uint64_t* condition, const std::array<Tensor, 4>& tensors,
                         cudaStream_t stream);

}  // namespace seqweave::kernels::cuda
