#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "seqweave/tensor.hpp"

namespace seqweave {

struct TopologyData;

/// Where each rank is, and how fast its device and its links are. Immutable, and cheap to copy.
///
/// A `card` is a100, h100, h100-pcie, l40s, rtx4090 or rtx5090. Rates that no calibration gave are
/// estimates from published measurements.
class Topology {
 public:
  /// `nodes` machines of `gpus` GPUs each. `name` is pcie4, pcie5, nvswitch or p4de; the last two
  /// have a network, and so may have more than one node.
  static Topology preset(std::string_view name, int gpus = 8, int nodes = 1,
                         const std::optional<std::string>& card = std::nullopt);

  /// A rank for each visible GPU of this machine, or one CPU rank if there is none. Takes the
  /// rates that `calibrate` saved, if there are any.
  static Topology detect();

  /// `nodes` machines like the one that printed `text`: the output of `nvidia-smi topo -m`, of
  /// `nvidia-smi topo -p2p r`, or of both.
  static Topology from_nvidia_smi(std::string_view text, int nodes = 1,
                                  const std::optional<std::string>& card = std::nullopt);

  /// Reads what `save` or `to_json` wrote.
  static Topology load(const std::string& path);
  static Topology from_json(std::string_view text);

  /// The file appears whole or not at all.
  void save(const std::string& path) const;
  std::string to_json() const;

  int ranks() const;
  int nodes() const;

  /// One line.
  std::string describe() const;
  /// What had to be assumed, a sentence each.
  const std::vector<std::string>& notes() const;

  /// What a byte costs on its way between two ranks: 0 within a rank, 1 on the fastest link.
  double cost(int sender, int receiver) const;

  explicit Topology(std::shared_ptr<const TopologyData> data) : data_(std::move(data)) {}
  const TopologyData& data() const { return *data_; }

 private:
  std::shared_ptr<const TopologyData> data_;
};

/// Times plain copies and the attention kernel on an otherwise idle device, for a few seconds.
/// Saves the rates for `Topology::detect` and for later groups, and returns the file's path.
std::string calibrate(Device device);

}  // namespace seqweave
