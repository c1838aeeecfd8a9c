// Stands in for the GPU transports in a build without CUDA, where no CUDA context can be opened.

#include "base/fail.hpp"
#include "transport/network.hpp"
#include "transport/transport.hpp"

namespace seqweave::transport {

std::unique_ptr<Transport> make_ipc_transport(device::Context& /*context*/) {
  fail<DeviceError>("seqweave was built without CUDA");
}

std::unique_ptr<MessageNetwork> open_nccl(device::Context& /*context*/, const Peers& /*peers*/) {
  fail<DeviceError>("seqweave was built without CUDA");
}

std::unique_ptr<PutNetwork> open_nvshmem(device::Context& /*context*/, const Peers& /*peers*/) {
  fail<DeviceError>("seqweave was built without CUDA");
}

bool enable_peer_access(const device::Context& /*context*/, std::string_view /*uuid*/) {
  return false;
}

}  // namespace seqweave::transport
