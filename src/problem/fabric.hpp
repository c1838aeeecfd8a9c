#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace seqweave {

/// How bytes get from one rank to another.
enum class Route : std::uint8_t {
  Direct,   ///< The sender writes into the receiver's arena.
  Staged,   ///< The sender copies up to its staging memory on the host; the receiver copies down.
  Put,      ///< The sender writes into the receiver's arena over a network.
  Message,  ///< Over a network, by a send and a matching receive.
};

constexpr bool is_network(Route route) { return route == Route::Put || route == Route::Message; }

/// What the planner knows of the machine. The same on every rank.
struct Fabric {
  int ranks = 1;
  int processors = 1;         ///< Multiprocessors or threads of the largest rank.
  std::vector<Route> routes;  ///< By sender * ranks + receiver.
  std::vector<int> nodes;     ///< By rank. Numbered from 0 in the order of their first ranks.
  /// Whether other processes issue all copies within a node. Those cannot read a caller's tensors.
  bool has_routers = false;
  /// By rank, or empty for one socket. Ranks of a node that differ in it all share one slow link.
  std::vector<int> sockets;
  /// Like `routes`, or empty for none: whether a direct write fills the receiver's link by itself.
  std::vector<bool> saturating;

  /// One node.
  static Fabric uniform(int ranks, int processors, Route route) {
    return of_nodes(std::vector(ranks, 0), processors, route, route);
  }

  static Fabric of_nodes(std::vector<int> nodes, int processors, Route within, Route between) {
    Fabric fabric{static_cast<int>(nodes.size()), processors, {}, std::move(nodes)};
    for (const int sender : fabric.nodes) {
      for (const int receiver : fabric.nodes) {
        fabric.routes.push_back(sender == receiver ? within : between);
      }
    }
    return fabric;
  }

  Route route(int sender, int receiver) const { return routes[sender * ranks + receiver]; }

  bool saturates(int sender, int receiver) const {
    return !saturating.empty() && saturating[sender * ranks + receiver];
  }

  /// Whether any two different ranks have that route.
  bool has(Route wanted) const {
    for (int index = 0; index < ranks * ranks; ++index) {
      if (routes[index] == wanted && index / ranks != index % ranks) {
        return true;
      }
    }
    return false;
  }
};

}  // namespace seqweave
