#pragma once

#include "cli/ranks.hpp"

namespace seqweave::cli {

struct Accuracy {
  std::int64_t rows = 0;  ///< How many were compared.
  double error = 0;       ///< The largest, against fp64.
  /// Twice the largest error, on the same rows, of plain attention in the tensors' own type.
  /// With the 8-bit wire, that starts from rounded rows.
  double tolerance = 0;
  std::int64_t non_finite = 0;  ///< Elements of the whole output.
  bool text_agrees = true;      ///< Whether all ranks have the same text output.

  bool passed() const { return error <= tolerance && non_finite == 0 && text_agrees; }
};

/// Compares `check_rows` rows, spread over all heads and the text, or all if there are no more.
Accuracy check_outcome(const Workload& workload, const Outcome& outcome, const RunOptions& options);

}  // namespace seqweave::cli
