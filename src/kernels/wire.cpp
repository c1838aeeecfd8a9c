#include "kernels/wire.hpp"

#include "kernels/backends.hpp"

namespace seqweave::kernels {

std::unique_ptr<WireKernels> make_wire_kernels(device::Context& context) {
  return context.properties().device.kind == DeviceKind::Cpu ? make_cpu_wire_kernels()
                                                             : make_cuda_wire_kernels();
}

}  // namespace seqweave::kernels
