#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace seqweave::transport::nvshmem {

cudaError_t load_await_kernel();

/// Holds the stream until `*counter`, on the device, reaches `value`, or `*released`, on the host,
/// is not zero. After `most_seconds` it fails the CUDA context.
///
/// A stream wait could be ended only by writing to the device, and a caller that is blocked in CUDA
/// can hold the lock which that takes.
cudaError_t launch_await(const std::uint64_t* counter, std::uint64_t value,
                         const std::uint64_t* released, double most_seconds, cudaStream_t stream);

}  // namespace seqweave::transport::nvshmem
