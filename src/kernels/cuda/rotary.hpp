#pragma once

#include <cuda_runtime_api.h>

#include "kernels/rotary.hpp"

namespace seqweave::kernels::cuda {

/// The tensors must not be empty. Returns the status of the launch.
cudaError_t launch_rotation(const Rotation& rotation, cudaStream_t stream);

}  // namespace seqweave::kernels::cuda
