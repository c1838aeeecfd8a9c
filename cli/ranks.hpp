#pragma once

#include <vector>

#include "cli/progress.hpp"
#include "cli/workload.hpp"
#include "seqweave/group.hpp"

namespace seqweave::cli {

struct Outcome {
  HostTensor output;
  Placement placement;
  std::vector<HostTensor> text_outputs;  ///< One for each rank, if there is text.
  double first_seconds = 0;              ///< The call that plans and allocates.
  std::vector<double> seconds;           ///< The calls after it.
  std::vector<Stats> stats;              ///< By rank.
  std::string device_name;
};

/// Shards the workload over the groups, a thread each, and times their calls from the moment all
/// start until all have finished. Outputs are NaN before the calls.
Outcome run_ranks(std::vector<Group>& groups, const Workload& workload, const RunOptions& options,
                  Progress& progress);

}  // namespace seqweave::cli
