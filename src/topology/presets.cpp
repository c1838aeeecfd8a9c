#include <algorithm>
#include <array>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "topology/cards.hpp"

namespace seqweave {
namespace {

struct Preset {
  std::string_view name;
  std::string_view card;
  int pcie_generation;
  std::uint8_t nvlinks;
  int gpus_per_uplink;
  int gpus_per_nic;  ///< 0 without a network.
  double nic_gb_per_s;
  double network_us;
};

constexpr std::array<Preset, 4> kPresets = {{{"pcie4", "a100", 4, 0, 1, 0, 0, 0},
                                             {"pcie5", "h100-pcie", 5, 0, 1, 0, 0, 0},
                                             {"nvswitch", "h100", 5, 18, 1, 1, 48, 5},
                                             {"p4de", "a100", 4, 12, 2, 2, 10.5, 18}}};

/// A machine with more GPUs than this has half of them on each of two sockets.
constexpr int kMostGpusOnOneSocket = 4;

}  // namespace

Topology Topology::preset(std::string_view name, int gpus, int nodes,
                          const std::optional<std::string>& card) {
  const auto* const preset = std::ranges::find(kPresets, name, &Preset::name);
  if (preset == kPresets.end()) {
    fail("name is '{}'; expected pcie4, pcie5, nvswitch or p4de", name);
  }
  check_cluster_size(gpus, nodes);
  if (nodes > 1 && preset->gpus_per_nic == 0) {
    fail("nodes is {}; expected 1 for {}, which has no network", nodes, name);
  }
  const Card& gpu = find_card(card ? *card : preset->card);
  TopologyData node{.device_name = std::string(gpu.name),
                    .rates = estimate_rates(gpu, preset->pcie_generation)};
  int nics = 1;
  if (preset->gpus_per_nic > 0) {
    nics = static_cast<int>(ceil_div(gpus, preset->gpus_per_nic));
    node.rates.nic_gb_per_s = preset->nic_gb_per_s;
    node.rates.network_us = preset->network_us;
  }
  const int socket_gpus = gpus > kMostGpusOnOneSocket ? (gpus + 1) / 2 : gpus;
  for (int rank = 0; rank < gpus; ++rank) {
    node.sites.push_back({.socket = rank / socket_gpus,
                          .uplink = rank - rank % socket_gpus % preset->gpus_per_uplink,
                          .device = rank,
                          .processors = gpu.multiprocessors});
  }
  node.connections.assign(static_cast<std::size_t>(gpus) * gpus,
                          {gpu.peer_access || preset->nvlinks > 0, preset->nvlinks});
  return make_cluster(node, nodes, nics);
}

}  // namespace seqweave
