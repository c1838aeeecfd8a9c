#include <algorithm>

#include "device/cuda/driver.hpp"
#include "kernels/cuda/rotary.hpp"

namespace seqweave::kernels {

void rotate_on_gpu(const Rotation& rotation, void* stream) {
  const Tensor& query = rotation.inputs[0];
  if (std::ranges::count(query.shape, 0) > 0) {
    return;
  }
  const device::Guard active = device::cuda::activate(query.device.index);
  device::cuda::check(cuda::launch_rotation(rotation, static_cast<cudaStream_t>(stream)),
                      "launching the rotary embedding");
}

}  // namespace seqweave::kernels
