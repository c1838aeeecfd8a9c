#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace seqweave {

/// The links between ranks, which are numbered node by node and socket by socket.
class Topology {
 public:
  /// `nodes` machines of `gpus` GPUs each. `name` is pcie4, pcie5, nvswitch or p4de; only p4de has
  /// a network, and so more than one node. The rates are estimates from published measurements.
  static Topology preset(std::string_view name, int gpus = 8, int nodes = 1);

  int ranks() const { return ranks_; }

  /// What a byte costs on its way between two ranks: 0 within a rank, 1 on the fastest link.
  double cost(int sender, int receiver) const;

 private:
  Topology() = default;

  int ranks_ = 0;
  std::vector<double> costs_;  ///< By sender * ranks + receiver.
};

}  // namespace seqweave
