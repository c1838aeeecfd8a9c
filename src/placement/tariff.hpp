#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "seqweave/topology.hpp"

namespace seqweave::placement {

/// What the masks of a model move, in whole tensors of one head, weighted by link cost.
struct Traffic {
  double demand = 0;  ///< Every rank attends its own queries.
  double hybrid = 0;  ///< Each pattern takes its cheapest mesh.

  /// What a placement minimises, given how many `runs` of adjacent tokens it has and what `share`
  /// of the sequence the search moves at a time.
  double objective(std::int64_t runs, double share) const;
};

/// The price of moving rows. A mesh cuts the ranks into equal groups of consecutive ranks. One rank
/// of a group, each in turn, attends a head for all of it: it takes their queries, returns their
/// outputs, and takes the keys and values that those queries keep.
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

  Tariff(int ranks, const std::optional<Topology>& topology);

  int ranks() const { return ranks_; }
  int meshes() const { return static_cast<int>(group_sizes_.size()); }
  int group_size(int mesh) const { return group_sizes_[mesh]; }
  /// The groups of all meshes. Group `rank` is that rank alone.
  std::span<const Group> groups() const { return groups_; }
  int group_of(int mesh, int rank) const { return group_of_[mesh * ranks_ + rank]; }

  /// Adds a pattern, given its charge under each mesh and its weight over the sequence's length.
  void add(std::span<const std::int64_t> charges, double weight, Traffic& traffic) const;

 private:
  int ranks_;
  std::vector<int> group_sizes_;
  std::vector<Group> groups_;
  std::vector<int> group_of_;
};

}  // namespace seqweave::placement
