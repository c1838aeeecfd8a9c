#include "kernels/rows.hpp"

#include "kernels/backends.hpp"

namespace seqweave::kernels {

std::unique_ptr<RowKernels> make_row_kernels(device::Context& context) {
  return context.properties().device.kind == DeviceKind::Cpu ? make_cpu_row_kernels()
                                                             : make_cuda_row_kernels();
}

}  // namespace seqweave::kernels
