#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "topology/data.hpp"

namespace seqweave::machine {

/// Domain, bus and device in one number.
using PciAddress = std::uint64_t;

constexpr PciAddress pci_address(std::uint64_t domain, std::uint64_t bus, std::uint64_t device) {
  return domain << 16U | bus << 8U | device;
}

/// Such as "0000:1b:00.0".
std::string show_address(PciAddress address);

/// What a device is and where it is in its machine. Plain data, which ranks exchange.
struct Position {
  DeviceKind kind = DeviceKind::Cpu;
  std::array<char, 96> name = {"CPU"};  ///< Ends with a zero.
  std::array<char, 16> uuid{};
  int compute_capability = 0;
  int processors = 0;
  PciAddress address = 0;

  int pcie_generation = 0;  ///< 0 if unknown.
  int pcie_lanes = 16;
  int switch_nvlinks = 0;  ///< Those that lead to an NVSwitch.
  int direct_nvlinks = 0;
  std::array<PciAddress, 18> nvlink_peers{};  ///< For each of the direct ones.

  bool in_tree = false;  ///< Whether hwloc found it.
  int socket = 0;
  PciAddress uplink = 0;
  int rdma_nics = 0;  ///< Of the machine.
};

/// Creates no CUDA context.
Position locate(Device device);

/// The saved calibration over the estimates for that kind of device.
struct KnownRates {
  Rates rates;
  bool calibrated = false;
};

KnownRates find_rates(const Position& position);

/// A pure function of its arguments, which are by rank.
Topology assemble(std::span<const Position> positions, std::span<const int> nodes,
                  const std::function<bool(int sender, int receiver)>& peer_access,
                  const KnownRates& known);

// The sources of a position. The last two do what they can, and return why they could do no more.

Position ask_cuda(int ordinal);
bool can_access_peer(int ordinal, int peer_ordinal);
std::string ask_nvml(Position& position);
std::string ask_hwloc(Position& position);

}  // namespace seqweave::machine
