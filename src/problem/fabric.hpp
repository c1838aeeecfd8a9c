#pragma once

#include <cstdint>
#include <vector>

namespace seqweave {

/// How bytes get from one rank to another.
enum class Route : std::uint8_t {
  Direct,  ///< The sender writes into the receiver's arena.
  Staged,  ///< The sender copies up to its staging memory on the host; the receiver copies down.
};

/// What the planner knows of the machine. The same on every rank.
struct Fabric {
  int ranks = 1;
  int processors = 1;         ///< Multiprocessors or threads of the largest rank.
  std::vector<Route> routes;  ///< By sender * ranks + receiver.

  static Fabric uniform(int ranks, int processors, Route route) {
    return {ranks, processors, std::vector(static_cast<std::size_t>(ranks) * ranks, route)};
  }

  Route route(int sender, int receiver) const { return routes[sender * ranks + receiver]; }
};

}  // namespace seqweave
