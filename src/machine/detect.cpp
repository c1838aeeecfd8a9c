#include <algorithm>

#include "device/context.hpp"
#include "machine/calibration.hpp"
#include "machine/position.hpp"
#include "topology/cards.hpp"

namespace seqweave {
namespace machine {
namespace {

int nvlinks_between(const Position& from, const Position& to) {
  if (from.uuid == to.uuid) {
    return 0;
  }
  const auto peers = std::span(from.nvlink_peers).first(from.direct_nvlinks);
  return std::min(from.switch_nvlinks, to.switch_nvlinks) +
         static_cast<int>(std::ranges::count(peers, to.address));
}

Site site_of(int rank, std::span<const Position> positions, std::span<const int> nodes) {
  const Position& own = positions[rank];
  const auto first_with_same = [&](auto Position::* part) {
    int first = 0;
    while (nodes[first] != nodes[rank] || positions[first].*part != own.*part) {
      ++first;
    }
    return own.kind == DeviceKind::Cpu ? rank : first;
  };
  const auto earlier = std::count(nodes.begin(), nodes.begin() + rank, nodes[rank]);
  return {.node = nodes[rank],
          .socket = own.socket,
          .uplink = first_with_same(&Position::uplink),
          .device = first_with_same(&Position::uuid),
          .nic = static_cast<int>(earlier * own.rdma_nics / std::ranges::count(nodes, nodes[rank])),
          .processors = own.processors};
}

std::vector<std::string> assumptions(std::span<const Position> positions, bool calibrated) {
  std::vector<std::string> notes;
  const Position& first = positions.front();
  const auto any = [&](const auto& test) {
    return first.kind == DeviceKind::Cuda && std::ranges::any_of(positions, test);
  };
  if (any([&](const Position& one) { return one.uuid != first.uuid; }) &&
      any([](const Position& one) { return !one.in_tree; })) {
    notes.emplace_back("No PCIe switch is assumed, since hwloc is missing or sees no GPU.");
  }
  if (any([](const Position& one) { return one.pcie_generation == 0; })) {
    notes.emplace_back("NVML did not describe the links, so those usual for the card are assumed.");
  }
  if (any([&](const Position& one) { return one.name != first.name; })) {
    notes.emplace_back("The GPUs differ, and all are given the rates of the first.");
  }
  if (!calibrated) {
    notes.emplace_back("The rates are estimates: `seqweave doctor` measures them.");
  }
  return notes;
}

}  // namespace

Position locate(Device device) {
  if (device.kind == DeviceKind::Cpu) {
    return {.processors = device::open_context(device)->make_queue()->processors()};
  }
  // What these cannot tell becomes a note of the topology, and `seqweave doctor` says why.
  Position position = ask_cuda(device.index);
  ask_nvml(position);
  ask_hwloc(position);
  return position;
}

KnownRates find_rates(const Position& position) {
  KnownRates known{estimate_cpu_rates()};
  if (position.kind == DeviceKind::Cuda) {
    const Card& card = nearest_card(position.compute_capability, position.processors);
    const int generation =
        position.pcie_generation > 0 ? position.pcie_generation : card.pcie_generation;
    known.rates = estimate_rates(card, generation, position.pcie_lanes);
  }
  if (position.rdma_nics > 0) {
    known.rates.nic_gb_per_s = kRdmaNicGbPerS;
  }
  const Measurements measurements = saved_measurements(position.name.data());
  overwrite_rates(measurements, known.rates);
  known.calibrated = !measurements.empty();
  return known;
}

Topology assemble(std::span<const Position> positions, std::span<const int> nodes,
                  const std::function<bool(int, int)>& peer_access, const KnownRates& known) {
  TopologyData data{.device_name = positions.front().name.data(),
                    .kind = positions.front().kind,
                    .calibrated = known.calibrated,
                    .rates = known.rates,
                    .notes = assumptions(positions, known.calibrated)};
  const int ranks = static_cast<int>(positions.size());
  data.connections.resize(positions.size() * positions.size());
  for (int rank = 0; rank < ranks; ++rank) {
    data.sites.push_back(site_of(rank, positions, nodes));
  }
  for (int sender = 0; sender < ranks; ++sender) {
    for (int receiver = 0; receiver < ranks; ++receiver) {
      if (sender != receiver && nodes[sender] == nodes[receiver]) {
        data.connection(sender, receiver) = {
            peer_access(sender, receiver),
            static_cast<std::uint8_t>(nvlinks_between(positions[sender], positions[receiver]))};
      }
    }
  }
  return finish_topology(std::move(data));
}

}  // namespace machine

Topology Topology::detect() {
  const int gpus = device::cuda_device_count();
  std::vector<machine::Position> positions(std::max(gpus, 1));
  for (int rank = 0; rank < std::ssize(positions); ++rank) {
    positions[rank] = machine::locate(gpus > 0 ? Device{DeviceKind::Cuda, rank} : Device{});
  }
  return machine::assemble(positions, std::vector(positions.size(), 0), machine::can_access_peer,
                           machine::find_rates(positions.front()));
}

}  // namespace seqweave
