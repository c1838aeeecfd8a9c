#include <algorithm>
#include <string_view>

#include "device/cuda/driver.hpp"
#include "machine/position.hpp"

namespace seqweave::machine {

using device::cuda::check;

Position ask_cuda(int ordinal) {
  cudaDeviceProp card{};
  check(cudaGetDeviceProperties(&card, ordinal), "reading the GPU's properties");
  Position position{.kind = DeviceKind::Cuda,
                    .name = {},
                    .compute_capability = card.major * 10 + card.minor,
                    .processors = card.multiProcessorCount,
                    .address = pci_address(card.pciDomainID, card.pciBusID, card.pciDeviceID)};
  std::string_view(card.name).copy(position.name.data(), position.name.size() - 1);
  std::ranges::copy(card.uuid.bytes, position.uuid.begin());
  position.uplink = position.address;
  check(cudaDeviceGetAttribute(&position.socket, cudaDevAttrHostNumaId, ordinal),
        "asking for the GPU's NUMA node");
  position.socket = std::max(position.socket, 0);
  return position;
}

bool can_access_peer(int ordinal, int peer_ordinal) {
  int possible = 0;
  check(cudaDeviceCanAccessPeer(&possible, ordinal, peer_ordinal), "asking for peer access");
  return possible != 0;
}

}  // namespace seqweave::machine
