#pragma once

#include <cstdint>
#include <vector>

#include "api/arguments.hpp"
#include "planner/planner.hpp"
#include "runtime/executor.hpp"
#include "seqweave/group.hpp"

namespace seqweave {

struct Agreement {
  std::vector<Holding> holdings;  ///< By rank.
  /// Equal for two calls only if they have the same plan.
  std::vector<std::uint64_t> plan_key;
  runtime::Pace pace = runtime::Pace::Free;
};

/// Collective: tells every rank what the others hold, and throws on all of them if they disagree.
/// Each call does this, on the host, since no rank can know that another's share has changed.
Agreement agree(runtime::Board& board, const Arguments& arguments,
                const GroupAttentionOptions& options, planner::Strategy strategy);

}  // namespace seqweave
