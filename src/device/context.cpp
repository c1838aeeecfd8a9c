#include "device/context.hpp"

#include "device/backends.hpp"

namespace seqweave::device {

std::unique_ptr<Context> open_context(Device device, Share share) {
  return device.kind == DeviceKind::Cpu ? open_cpu_context(share)
                                        : open_cuda_context(device.index, share);
}

}  // namespace seqweave::device
