#pragma once

#include "problem/problem.hpp"
#include "runtime/executor.hpp"
#include "seqweave/attention.hpp"

namespace seqweave {

/// One rank's arguments, checked.
struct Arguments {
  Shape shape;
  Holding holding;
  runtime::Call call;
  // Of a dynamic mask; they point into the options.
  const BlockGrid* grid = nullptr;
  const Predictor* predictor = nullptr;

  /// Checks the rank's rows of a dynamic mask, and adds them to the call.
  void add_mask_rows(Tensor keep, Device device);
};

/// Throws an ArgumentError that names the argument, its value and what was expected. `text` is
/// null if there is none.
Arguments check_arguments(const Operands& operands, const Operands* text,
                          const AttentionOptions& options, Device device);

}  // namespace seqweave
