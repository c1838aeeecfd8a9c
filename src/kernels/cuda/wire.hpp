#pragma once

#include <cuda_runtime_api.h>

#include "kernels/wire.hpp"

// The launchers of wire.cu. Tables are on the device; each returns the status of its launch.

namespace seqweave::kernels::cuda {

cudaError_t load_wire_kernels();

cudaError_t launch_centres(std::int64_t offset_bytes, const RowMemory& memory, cudaStream_t stream);

/// A block takes a run.
cudaError_t launch_code(const CodeRun* runs, int count, CodeDirection direction, ElementType type,
                        int head_dim, const RowMemory& memory, cudaStream_t stream);

}  // namespace seqweave::kernels::cuda
