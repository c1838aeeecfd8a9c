#pragma once

#include <optional>
#include <string>
#include <vector>

#include "choice/trial.hpp"

// What `auto` means. All of it is a pure function of its arguments, so ranks agree without talking.

namespace seqweave::choice {

/// Tells the planner which links the topology's ranks share.
void note_links(const Topology& topology, Fabric& fabric);

/// The strategies that `auto` considers. Of two that are equally fast it takes the earlier.
std::vector<planner::Strategy> candidates(const Problem& problem, const Fabric& fabric);

/// Whether `auto` takes that strategy, like a wider mesh, only if its links have time to spare.
bool buys_balance(const Problem& problem, planner::Strategy strategy);

/// Plans, simulates and refines the strategy of `settings`, or for `Auto` the best candidate.
/// Within `kLeastGain` of the fastest, a plan that keeps a link busy throughout gives way to one
/// that does not. On several sockets or nodes, `Hybrid` is also tried without its islands. Where
/// the heads' work cannot be foreseen, it is tried with wider meshes.
Trial try_strategy(const Problem& problem, const Fabric& fabric, const Topology& topology,
                   const planner::Settings& settings);

/// A sentence, if half the ranks, or half of those and so on, are predicted to take much less than
/// `seconds`. `mask` is the problem's. Says nothing about dynamic masks, whose work is unknown.
std::optional<std::string> advise_fewer_ranks(const Problem& problem,
                                              const std::optional<BlockMask>& mask,
                                              const Fabric& fabric, const Topology& topology,
                                              double seconds);

/// Ranks with addressable tensors and no padding, which hold what the placement gives them.
std::vector<Holding> holdings_of(const Placement& placement);

}  // namespace seqweave::choice
