#pragma once

#include "cli/workload.hpp"

namespace seqweave::cli {

/// A copy with every row of Q, K and V rounded as the 8-bit wire's format says. It shares no code
/// with the kernels that it helps to check.
Sequence round_to_wire(const Sequence& sequence, const Placement& placement);

}  // namespace seqweave::cli
