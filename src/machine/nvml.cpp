#include "machine/position.hpp"
#include "transport/library.hpp"

namespace seqweave::machine {
namespace {

// NVML comes with the driver, but its header comes only with some toolkits.

constexpr int kSuccess = 0;
constexpr int kRemoteIsGpu = 0;
constexpr int kRemoteIsSwitch = 2;

struct PciInfo {
  std::array<char, 16> short_name;
  unsigned domain;
  unsigned bus;
  unsigned device;
  unsigned product;
  unsigned subsystem;
  std::array<char, 32> name;
};

struct Nvml {
  int (*find_device)(const char* bus_id, void** device) = nullptr;
  int (*most_generation)(void* device, unsigned* generation) = nullptr;
  int (*lanes)(void* device, unsigned* lanes) = nullptr;
  int (*link_state)(void* device, unsigned link, int* active) = nullptr;
  int (*remote_kind)(void* device, unsigned link, int* kind) = nullptr;
  int (*remote_address)(void* device, unsigned link, PciInfo* address) = nullptr;
  std::string problem;
};

Nvml load() {
  Nvml nvml;
  try {
    const transport::Library library("libnvidia-ml.so.1", "the NVIDIA driver's utilities");
    int (*initialise)() = nullptr;
    library.fetch(initialise, "nvmlInit_v2");
    library.fetch(nvml.find_device, "nvmlDeviceGetHandleByPciBusId_v2");
    // An idle GPU drops to an older generation, so the current one says nothing.
    library.fetch(nvml.most_generation, "nvmlDeviceGetMaxPcieLinkGeneration");
    library.fetch(nvml.lanes, "nvmlDeviceGetCurrPcieLinkWidth");
    library.fetch(nvml.link_state, "nvmlDeviceGetNvLinkState");
    library.fetch(nvml.remote_kind, "nvmlDeviceGetNvLinkRemoteDeviceType");
    library.fetch(nvml.remote_address, "nvmlDeviceGetNvLinkRemotePciInfo_v2");
    if (const int status = initialise(); status != kSuccess) {
      nvml.problem = fmt::format("NVML failed to start, with status {}", status);
    }
  } catch (const DeviceError& error) {
    nvml.problem = error.what();
  }
  return nvml;
}

void find_nvlinks(const Nvml& nvml, void* device, Position& position) {
  for (unsigned link = 0; link < position.nvlink_peers.size(); ++link) {
    int active = 0;
    if (nvml.link_state(device, link, &active) != kSuccess || active == 0) {
      continue;
    }
    // A virtual machine may see neither the kind nor the address of a switch.
    int kind = kRemoteIsSwitch;
    PciInfo remote{};
    if (nvml.remote_kind(device, link, &kind) == kSuccess && kind == kRemoteIsGpu &&
        nvml.remote_address(device, link, &remote) == kSuccess) {
      position.nvlink_peers.at(position.direct_nvlinks++) =
          pci_address(remote.domain, remote.bus, remote.device);
    } else {
      ++position.switch_nvlinks;
    }
  }
}

}  // namespace

std::string show_address(PciAddress address) {
  return fmt::format("{:04x}:{:02x}:{:02x}.0", address >> 16U, address >> 8U & 0xFFU,
                     address & 0xFFU);
}

std::string ask_nvml(Position& position) {
  static const Nvml nvml = load();
  if (!nvml.problem.empty()) {
    return nvml.problem;
  }
  const std::string bus_id = show_address(position.address);
  void* device = nullptr;
  if (nvml.find_device(bus_id.c_str(), &device) != kSuccess) {
    return fmt::format("NVML knows no GPU at {}", bus_id);
  }
  find_nvlinks(nvml, device, position);
  unsigned generation = 0;
  unsigned lanes = 0;
  if (nvml.most_generation(device, &generation) != kSuccess ||
      nvml.lanes(device, &lanes) != kSuccess || lanes == 0) {
    return fmt::format("NVML does not give the PCIe link of the GPU at {}", bus_id);
  }
  position.pcie_generation = static_cast<int>(generation);
  position.pcie_lanes = static_cast<int>(lanes);
  return {};
}

}  // namespace seqweave::machine
