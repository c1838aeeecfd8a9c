#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "seqweave/topology.hpp"

namespace seqweave::placement {

/// What the masks of a model move, in whole tensors of one head, weighted by link cost.
struct Traffic {
  double demand = 0;  ///< Every rank attends its own queries.
  double hybrid = 0;  ///< Each pattern takes its cheapest mesh, or is cut into islands.

  /// What a placement minimises, given how many `runs` of adjacent tokens it has and what `share`
  /// of the sequence the search moves at a time.
  double objective(std::int64_t runs, double share) const;
};

/// The price of moving rows. A mesh cuts the ranks into equal groups of consecutive ranks. One rank
/// of a group, each in turn, attends a head for all of it: it takes their queries, returns their
/// outputs, and takes the keys and values that those queries keep.
///
/// A key enters a node once, however many of its groups take it. So on several nodes, groups within
/// one pay only to pass keys on, and a last mesh, of the nodes, has what the network adds for them.
///
/// A charge is a sum of tokens times prices. It is an integer, so adding and removing one is exact.
class Tariff {
 public:
  struct Group {
    int mesh;
    int first_rank;
    /// By rank: the sum of its link costs to each member.
    std::vector<std::int64_t> prices;
  };

  /// Of a token, given its sender and its receiver.
  using Prices = std::function<std::int64_t(int, int)>;

  /// Without a topology, all links cost the same.
  Tariff(int ranks, const std::optional<Topology>& topology);

  /// Many ranks are mostly on two sockets or nodes, so links between their halves cost a little
  /// more. That decides between placements of nearly equal bytes.
  static Tariff of_unknown_machine(int ranks);

  int ranks() const { return ranks_; }
  /// Whether the topology has any between different devices.
  bool has_peer_access() const { return has_peer_access_; }
  /// Whether NVLink joins every pair of its ranks, so that bytes hardly matter.
  bool has_only_nvlink() const { return has_only_nvlink_; }
  int meshes() const { return static_cast<int>(group_sizes_.size()); }
  int group_size(int mesh) const { return group_sizes_[mesh]; }
  /// The groups of all meshes. Group `rank` is that rank alone.
  std::span<const Group> groups() const { return groups_; }
  int group_of(int mesh, int rank) const { return group_of_[mesh * ranks_ + rank]; }

  /// For one rank to attend an island, given the tokens that each has of it.
  std::int64_t island_charge(std::span<const std::int64_t> held) const;

  /// Adds a pattern, given its charge under each mesh, that for its islands if it has any, and its
  /// weight over the sequence's length.
  void add(std::span<const std::int64_t> charges, std::optional<std::int64_t> islands,
           double weight, Traffic& traffic) const;

 private:
  Tariff(int ranks, const Prices& price, int node_size);
  void add_mesh(int size, const Prices& price);

  int ranks_;
  int node_size_;
  bool has_peer_access_ = false;
  bool has_only_nvlink_ = false;
  std::vector<int> group_sizes_;
  std::vector<Group> groups_;
  std::vector<int> group_of_;
};

}  // namespace seqweave::placement
