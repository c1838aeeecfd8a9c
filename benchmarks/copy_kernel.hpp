#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

namespace seqweave::benchmarks {

/// Copies with multiprocessors, as NCCL does without peer access: `bytes` go from `device` to
/// `host` and as many the other way, `passes` times over. Both buffers hold twice `bytes`.
void launch_copy_kernel(std::byte* device, std::byte* host, std::size_t bytes, int passes,
                        cudaStream_t stream);

/// Fills bf16 elements with numbers between -2 and 2.
void launch_fill(std::byte* elements, std::size_t bytes);

}  // namespace seqweave::benchmarks
