#pragma once

#include "planner/assignment.hpp"

namespace seqweave::planner {

/// For each plane, cuts the ranks into groups of the size that moves least, from one rank (demand
/// routing) to all (Ulysses), and lets one rank of each group attend for it. A plane whose mask
/// falls into islands may be cut into those instead, if it is cheaper for one owner of each to
/// attend it. Then hands work on from the busiest ranks, splitting planes where it must, until all
/// have nearly the same. Rows that cross between sockets or nodes count for more than others.
Deals deal_hybrid(const Problem& problem, const Nodes& nodes);

}  // namespace seqweave::planner
