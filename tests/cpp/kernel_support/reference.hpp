#pragma once

#include <vector>

#include "kernel_support/image.hpp"

namespace seqweave::kernels::test {

/// The fp64 answer for one query, over all the keys that it has seen so far.
struct ExpectedRow {
  std::vector<double> output;
  double lse = 0;
  /// The size of this row's output. Errors are measured against it, so that the large outputs of
  /// rows with few keys do not hide faults in rows with many.
  double magnitude = 0;
};

using ExpectedRun = std::vector<ExpectedRow>;

struct Reference {
  /// Indexed by launch, then by query run.
  std::vector<std::vector<ExpectedRun>> launches;
  /// The largest errors of plain attention, which sums in fp32 and rounds its probabilities and
  /// its output to the scenario's type. That of the output is a fraction of the row's magnitude.
  double plain_output_error = 0;
  double plain_lse_error = 0;
};

Reference compute_reference(const Scenario& scenario, const Image& inputs);

}  // namespace seqweave::kernels::test
