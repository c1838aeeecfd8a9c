#pragma once

#include <map>
#include <vector>

#include "planner/assignment.hpp"

// A round is a group of patches that is attended while the next one travels.

namespace seqweave::planner {

using Round = std::vector<int>;

/// The rounds of one deal, by how many were asked for. They take long to smooth.
using KnownRounds = std::map<int, std::vector<Round>>;

/// How many times a rank's share of all queries fills its processors with tiles.
std::int64_t waves(const Problem& problem, const Fabric& fabric);

/// Whether launches lose nothing where their runs end with each owner's part of a patch.
bool has_whole_tiles(const Problem& problem, const Patches& patches);

/// More rounds hide more of the transfers and need less memory, but each launch ends with a
/// partly empty wave.
int count_rounds(const Problem& problem, const Fabric& fabric, std::int64_t most);

/// Deals the patches to at most `rounds`, so that each worker has about the same work in each.
std::vector<Round> deal_rounds(const Problem& problem, const Deal& deal, int rounds);

}  // namespace seqweave::planner
