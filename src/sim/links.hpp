#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "topology/data.hpp"

namespace seqweave::sim {

/// The links that some bytes cross together.
class Path {
 public:
  void add(int link) { links_.at(count_++) = link; }
  std::span<const int> links() const { return std::span(links_).first(count_); }

  /// What the two ends allow, whatever the links do.
  double most_bytes_per_second = 1e30;

 private:
  std::array<int, 8> links_{};
  std::size_t count_ = 0;
};

/// The link that needs longest for its bytes.
struct Bottleneck {
  std::string link;  ///< Empty if nothing moves.
  double seconds = 0;
};

/// The shared, directed links of a topology, numbered from 0.
class Links {
 public:
  explicit Links(const TopologyData& topology);

  /// Into the receiver's device, by NVLink, PCIe or the network.
  Path direct(int sender, int receiver) const;
  /// Into the sender's staging memory.
  Path up(int sender) const;
  /// From the sender's staging memory.
  Path down(int sender, int receiver) const;

  int count() const { return static_cast<int>(capacities_.size()); }
  /// The link whose traffic slows this one, or -1.
  int opposite(int link) const;
  double bytes_per_second(int link, bool opposite_is_busy) const;

  /// `bytes` is by link.
  Bottleneck bottleneck(std::span<const double> bytes) const;

 private:
  enum Kind : std::uint8_t {
    PcieOut,
    PcieIn,
    UplinkOut,
    UplinkIn,
    NvlinkOut,
    NvlinkIn,
    SocketOut,
    SocketIn,
    NicOut,
    NicIn,
    HostMemory,
    Kinds
  };

  int link(Kind kind, int rank) const { return kind * topology_.ranks() + owners_[kind][rank]; }
  void leave_socket(int sender, int receiver, Path& path) const;

  const TopologyData& topology_;
  std::array<std::vector<int>, Kinds> owners_;  ///< By rank, the first rank with the same link.
  std::vector<double> capacities_;
};

}  // namespace seqweave::sim
