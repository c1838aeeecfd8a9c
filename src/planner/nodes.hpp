#pragma once

#include <algorithm>
#include <iterator>
#include <vector>

#include "problem/fabric.hpp"

namespace seqweave::planner {

using Ranks = std::vector<int>;

/// The ranks of a fabric, node by node.
class Nodes {
 public:
  explicit Nodes(const Fabric& fabric) : node_of_(fabric.nodes) {
    for (int rank = 0; rank < fabric.ranks; ++rank) {
      if (of(rank) >= count()) {
        members_.resize(of(rank) + 1);
      }
      index_.push_back(static_cast<int>(members_[of(rank)].size()));
      members_[of(rank)].push_back(rank);
    }
    across_.resize(fabric.ranks);
    for (int rank = 0; rank < std::ssize(fabric.sockets); ++rank) {
      std::ranges::copy_if(members(of(rank)), std::back_inserter(across_[rank]), [&](int other) {
        return fabric.sockets[other] != fabric.sockets[rank];
      });
    }
    for (const Ranks& members : members_) {
      order_.insert(order_.end(), members.begin(), members.end());
    }
  }

  int count() const { return static_cast<int>(members_.size()); }
  int of(int rank) const { return node_of_[rank]; }
  /// How many ranks of its node come before it.
  int index(int rank) const { return index_[rank]; }
  const Ranks& members(int node) const { return members_[node]; }
  /// The ranks of its node on other sockets.
  const Ranks& across(int rank) const { return across_[rank]; }
  /// The first node's ranks, then the second's.
  const Ranks& order() const { return order_; }

  /// Orders a sender's receivers, node by node. Between equal nodes, no two senders have the same
  /// receiver in one turn.
  int turn(int sender, int receiver) const {
    const int size = static_cast<int>(members(of(receiver)).size());
    return (of(sender) + count() - of(receiver)) % count() * static_cast<int>(order_.size()) +
           (index(sender) + size - index(receiver)) % size;
  }

  /// `order`, cut into parts of `size` ranks, which divides their number.
  std::vector<Ranks> cut(int size) const {
    std::vector<Ranks> parts;
    for (auto first = order_.begin(); first != order_.end(); first += size) {
      parts.emplace_back(first, first + size);
    }
    return parts;
  }

 private:
  std::vector<int> node_of_;
  std::vector<int> index_;
  std::vector<Ranks> members_;
  std::vector<Ranks> across_;
  Ranks order_;
};

}  // namespace seqweave::planner
