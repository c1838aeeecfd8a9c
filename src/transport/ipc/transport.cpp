#include "transport/transport.hpp"

#include <bit>

#include "base/arithmetic.hpp"
#include "device/cuda/driver.hpp"

namespace seqweave::transport {
namespace {

using device::cuda::check;

class IpcTransport final : public Transport {
 public:
  explicit IpcTransport(device::Context& context) : context_(&context) {}

  bool owner_frees_last() const override { return true; }

 private:
  SharedBuffer create(std::size_t bytes) override {
    // CUDA exports whole 2 MiB blocks, and would put other allocations beside a smaller one.
    constexpr std::int64_t kBlockBytes = std::int64_t{2} << 20;
    SharedBuffer buffer;
    buffer.memory = context_->allocate(round_up(static_cast<std::int64_t>(bytes) + 1, kBlockBytes));
    cudaIpcMemHandle_t exported{};
    check(cudaIpcGetMemHandle(&exported, buffer.memory.get()), "exporting the arena");
    buffer.handle.address = std::bit_cast<decltype(Handle::address)>(exported);
    return buffer;
  }

  device::Memory import(const Handle& handle) override {
    void* data = nullptr;
    check(cudaIpcOpenMemHandle(&data, std::bit_cast<cudaIpcMemHandle_t>(handle.address),
                               cudaIpcMemLazyEnablePeerAccess),
          "opening a peer's arena");
    return {static_cast<std::byte*>(data), cudaIpcCloseMemHandle};
  }

  device::Context* context_;
};

}  // namespace

std::unique_ptr<Transport> make_ipc_transport(device::Context& context) {
  return std::make_unique<IpcTransport>(context);
}

bool enable_peer_access(const device::Context& context, std::string_view uuid) {
  if (uuid == context.properties().uuid) {
    return true;
  }
  for (int peer = 0; peer < device::cuda_device_count(); ++peer) {
    cudaDeviceProp card{};
    check(cudaGetDeviceProperties(&card, peer), "reading a peer GPU's properties");
    if (uuid != std::string_view(card.uuid.bytes, sizeof(card.uuid.bytes))) {
      continue;
    }
    int possible = 0;
    check(cudaDeviceCanAccessPeer(&possible, context.properties().device.index, peer),
          "asking for peer access");
    if (possible == 0) {
      return false;
    }
    const cudaError_t status = cudaDeviceEnablePeerAccess(peer, 0);
    cudaGetLastError();
    return status == cudaSuccess || status == cudaErrorPeerAccessAlreadyEnabled;
  }
  return false;
}

}  // namespace seqweave::transport
