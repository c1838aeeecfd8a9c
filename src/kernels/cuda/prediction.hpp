#pragma once

#include <cuda_runtime_api.h>

#include "kernels/prediction.hpp"

// The launchers of pool.cu and choose.cu. Tables are on the device; each returns the status of
// its last launch.

namespace seqweave::kernels::cuda {

cudaError_t load_pool_kernel();
cudaError_t load_choice_kernels();

/// `runs` name only `tensors[0]` or `tensors[1]`, which have one shape and type.
cudaError_t launch_pool(const PoolRun* runs, int count, const RowMemory& memory, int valid_tensor,
                        cudaStream_t stream);

cudaError_t launch_choice(const ChoiceShape& shape, const BlockSummary* blocks,
                          const std::int64_t* sums, const RowMemory& memory, cudaStream_t stream);

cudaError_t launch_needs(const Tensor& keep, std::uint8_t* needs, cudaStream_t stream);

}  // namespace seqweave::kernels::cuda
