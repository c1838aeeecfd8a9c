#pragma once

#include "planner/traffic.hpp"

namespace seqweave::planner {

/// Groups of ranks, each of which has one worker for a plane.
struct Mesh {
  std::vector<Ranks> groups;
  std::int64_t price = 0;
};
using Meshes = std::map<int, Mesh>;  ///< By pattern.

/// `traffic` is of whole planes.
Meshes cheapest_meshes(const Problem& problem, const Nodes& nodes, Traffic& traffic);

/// Cuts those planes into islands for which that is clearly cheaper than their meshes, with each
/// island attended at its home.
Patches cut_planes(const Problem& problem, const Nodes& nodes, const Meshes& meshes);

}  // namespace seqweave::planner
