#pragma once

#include <vector>

#include "plan/plan.hpp"
#include "sim/links.hpp"

namespace seqweave::sim {

/// In seconds from the start of the call.
struct Span {
  double begin = 0;
  double end = 0;
};

struct Timeline {
  double seconds = 0;         ///< Until the last rank has finished.
  std::vector<Span> spans;    ///< By operation.
  double kernel_seconds = 0;  ///< Of the rank whose kernels take longest.
  double host_seconds = 0;    ///< Until the last rank has enqueued everything.
  Bottleneck busiest_link;
};

/// Plays a plan for attention on a topology with as many ranks, which all start together. The
/// result has the same bits wherever the same build runs.
Timeline simulate(const plan::Plan& plan, const TopologyData& topology);

}  // namespace seqweave::sim
