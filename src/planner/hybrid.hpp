#pragma once

#include "planner/assignment.hpp"

namespace seqweave::planner {

/// For each plane, cuts the ranks into groups of the size that moves least, from one rank (demand
/// routing) to all (Ulysses), and lets one rank of each group attend for it. Then hands work on
/// from the busiest ranks, splitting planes where it must, until all have nearly the same. Rows
/// that cross the network count for more than others.
Assignment assign_hybrid(const Problem& problem, const Nodes& nodes);

}  // namespace seqweave::planner
