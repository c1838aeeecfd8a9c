#include "kernels/prediction.hpp"

#include "kernels/backends.hpp"

namespace seqweave::kernels {

std::unique_ptr<PredictionKernels> make_prediction_kernels(device::Context& context) {
  return context.properties().device.kind == DeviceKind::Cpu ? make_cpu_prediction_kernels()
                                                             : make_cuda_prediction_kernels();
}

}  // namespace seqweave::kernels
