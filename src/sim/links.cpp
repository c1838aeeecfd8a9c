#include "sim/links.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace seqweave::sim {
namespace {

constexpr double kGigabyte = 1e9;

/// The NVLinks that leave a rank's device.
int count_ports(const TopologyData& topology, const std::vector<int>& devices, int rank) {
  constexpr int kMostPorts = 18;
  int widest = 0;
  int total = 0;
  for (int peer = 0; peer < topology.ranks(); ++peer) {
    if (devices[peer] == peer && peer != devices[rank]) {
      widest = std::max<int>(widest, topology.connection(rank, peer).nvlinks);
      total += topology.connection(rank, peer).nvlinks;
    }
  }
  // Through a switch, the same links lead to every peer.
  return std::max(1, total > kMostPorts ? widest : total);
}

}  // namespace

Links::Links(const TopologyData& topology) : topology_(topology) {
  const Rates& rates = topology.rates;
  const auto add = [&](Kind kind, int Site::* part, double gb_per_s) {
    owners_[kind] = topology.first_sharers(part);
    std::fill_n(capacities_.begin() + kind * topology.ranks(), topology.ranks(),
                gb_per_s * kGigabyte);
  };
  capacities_.resize(static_cast<std::size_t>(Kinds) * topology.ranks());
  add(PcieOut, &Site::device, rates.up_gb_per_s);
  add(PcieIn, &Site::device, rates.down_gb_per_s);
  add(UplinkOut, &Site::uplink, rates.up_gb_per_s);
  add(UplinkIn, &Site::uplink, rates.down_gb_per_s);
  add(NvlinkOut, &Site::device, rates.nvlink_gb_per_s);
  add(NvlinkIn, &Site::device, rates.nvlink_gb_per_s);
  add(SocketOut, &Site::socket, rates.socket_gb_per_s);
  add(SocketIn, &Site::socket, rates.socket_gb_per_s);
  add(NicOut, &Site::nic, rates.nic_gb_per_s);
  add(NicIn, &Site::nic, rates.nic_gb_per_s);
  add(HostMemory, &Site::socket, rates.host_memory_gb_per_s);
  for (int rank = 0; rank < topology.ranks(); ++rank) {
    const int ports = count_ports(topology, owners_[NvlinkOut], rank);
    capacities_[NvlinkOut * topology.ranks() + rank] *= ports;
    capacities_[NvlinkIn * topology.ranks() + rank] *= ports;
  }
}

void Links::leave_socket(int sender, int receiver, Path& path) const {
  if (topology_.sites[sender].node != topology_.sites[receiver].node) {
    path.add(link(NicOut, sender));
    path.add(link(NicIn, receiver));
  } else if (link(SocketOut, sender) != link(SocketOut, receiver)) {
    path.add(link(SocketOut, sender));
    path.add(link(SocketIn, receiver));
  }
}

Path Links::direct(int sender, int receiver) const {
  Path path;
  if (link(PcieOut, sender) == link(PcieOut, receiver)) {
    path.most_bytes_per_second = topology_.rates.memory_gb_per_s * kGigabyte;
    return path;
  }
  if (const int nvlinks = topology_.connection(sender, receiver).nvlinks; nvlinks > 0) {
    path.most_bytes_per_second = nvlinks * topology_.rates.nvlink_gb_per_s * kGigabyte;
    path.add(link(NvlinkOut, sender));
    path.add(link(NvlinkIn, receiver));
    return path;
  }
  // A NIC is taken to be behind the switch of the GPUs that use it.
  if (topology_.sites[sender].node == topology_.sites[receiver].node &&
      link(UplinkOut, sender) != link(UplinkOut, receiver)) {
    path.add(link(UplinkOut, sender));
    path.add(link(UplinkIn, receiver));
  }
  path.add(link(PcieOut, sender));
  path.add(link(PcieIn, receiver));
  leave_socket(sender, receiver, path);
  return path;
}

Path Links::up(int sender) const {
  Path path;
  path.add(link(PcieOut, sender));
  path.add(link(UplinkOut, sender));
  path.add(link(HostMemory, sender));
  return path;
}

Path Links::down(int sender, int receiver) const {
  Path path;
  path.add(link(HostMemory, sender));
  leave_socket(sender, receiver, path);
  path.add(link(UplinkIn, receiver));
  path.add(link(PcieIn, receiver));
  return path;
}

int Links::opposite(int link) const {
  const int kind = link / topology_.ranks();
  if (kind == UplinkOut) {
    return link + topology_.ranks();
  }
  return kind == UplinkIn ? link - topology_.ranks() : -1;
}

double Links::bytes_per_second(int link, bool opposite_is_busy) const {
  return opposite_is_busy ? std::min(capacities_[link], topology_.rates.duplex_gb_per_s * kGigabyte)
                          : capacities_[link];
}

Bottleneck Links::bottleneck(std::span<const double> bytes) const {
  constexpr std::array<const char*, Kinds> kNames = {
      "the PCIe link from", "the PCIe link to", "the host port from",   "the host port to",
      "the NVLinks from",   "the NVLinks to",   "the socket link from", "the socket link to",
      "the NIC from",       "the NIC to",       "the host memory of"};
  int worst = -1;
  double seconds = 0;
  for (int link = 0; link < count(); ++link) {
    // While both directions are busy both are slower, for as long as the lighter one lasts.
    const double both = opposite(link) < 0 ? 0 : std::min(bytes[link], bytes[opposite(link)]);
    const double apart = (bytes[link] + both) / bytes_per_second(link, false);
    const double together =
        both / bytes_per_second(link, true) + (bytes[link] - both) / bytes_per_second(link, false);
    if (std::min(apart, together) > seconds) {
      worst = link;
      seconds = std::min(apart, together);
    }
  }
  if (worst < 0) {
    return {};
  }
  return {
      fmt::format("{} rank {}", kNames.at(worst / topology_.ranks()), worst % topology_.ranks()),
      seconds};
}

}  // namespace seqweave::sim
