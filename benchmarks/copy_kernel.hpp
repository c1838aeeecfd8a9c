#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#include "device/context.hpp"

namespace seqweave::benchmarks {

/// Copies with multiprocessors, as NCCL does without peer access: both copies at once, `passes`
/// times over. Their addresses and sizes are multiples of 16.
void launch_copy_kernel(device::ByteCopy up, device::ByteCopy down, int passes,
                        cudaStream_t stream);

/// Fills bf16 elements with numbers between -2 and 2.
void launch_fill(std::byte* elements, std::size_t bytes);

}  // namespace seqweave::benchmarks
