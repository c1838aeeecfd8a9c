#include "seqweave/topology.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/limits.hpp"

namespace seqweave {
namespace {

/// Rates are GB/s for one GPU in one direction.
struct Preset {
  std::string_view name;
  double within_socket;
  double across_sockets;
  double across_nodes;  ///< 0 without a network.
};

constexpr std::array<Preset, 4> kPresets = {{{"pcie4", 24, 16, 0},
                                             {"pcie5", 50, 22, 0},
                                             {"nvswitch", 376, 376, 0},
                                             {"p4de", 275, 275, 5.3}}};

/// A machine with more GPUs than this has half of them on each of two sockets.
constexpr int kMostGpusOnOneSocket = 4;

}  // namespace

Topology Topology::preset(std::string_view name, int gpus, int nodes) {
  const auto* const preset = std::ranges::find(kPresets, name, &Preset::name);
  if (preset == kPresets.end()) {
    fail("name is '{}'; expected pcie4, pcie5, nvswitch or p4de", name);
  }
  if (gpus < 1 || nodes < 1 || std::int64_t{gpus} * nodes > kMaxRanks) {
    fail("gpus is {} and nodes is {}; expected at least 1 of each and at most {} GPUs in all", gpus,
         nodes, kMaxRanks);
  }
  if (nodes > 1 && preset->across_nodes == 0) {
    fail("nodes is {}; expected 1 for {}, which has no network", nodes, name);
  }
  const int socket_gpus = gpus > kMostGpusOnOneSocket ? (gpus + 1) / 2 : gpus;
  Topology topology;
  topology.ranks_ = gpus * nodes;
  for (int sender = 0; sender < topology.ranks_; ++sender) {
    for (int receiver = 0; receiver < topology.ranks_; ++receiver) {
      double rate = preset->within_socket;
      if (sender / gpus != receiver / gpus) {
        rate = preset->across_nodes;
      } else if (sender % gpus / socket_gpus != receiver % gpus / socket_gpus) {
        rate = preset->across_sockets;
      }
      topology.costs_.push_back(sender == receiver ? 0 : preset->within_socket / rate);
    }
  }
  return topology;
}

double Topology::cost(int sender, int receiver) const {
  if (std::min(sender, receiver) < 0 || std::max(sender, receiver) >= ranks_) {
    fail("sender is {} and receiver is {}; expected 0 to {}", sender, receiver, ranks_ - 1);
  }
  return costs_[sender * ranks_ + receiver];
}

}  // namespace seqweave
