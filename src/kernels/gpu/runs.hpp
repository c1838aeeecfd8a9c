#pragma once

#include "kernels/gpu/tile.hpp"

// Measuring and cutting runs.

namespace seqweave::kernels::gpu {

constexpr int pieces_of(const KeyRun& run) { return (run.rows + kPieceRows - 1) / kPieceRows; }

/// `rows` of the run's keys from `first` on.
constexpr KeyRun slice(KeyRun run, int first, int rows) {
  run.rows = rows;
  run.key_row += first;
  run.value_row += first;
  run.valid_index += run.valid_index == kNone ? 0 : first;
  return run;
}

/// `rows` of the run's queries from `first` on.
constexpr QueryRun slice(QueryRun run, int first, int rows, int head_dim) {
  const auto advance = [](std::int64_t& position, std::int64_t distance) {
    if (position != kNone) {
      position += distance;
    }
  };
  const std::int64_t state_floats = std::int64_t{first} * (head_dim + kStateExtraFloats);
  run.rows = rows;
  run.query_row += first;
  run.output_row += first;
  advance(run.lse_row, first);
  advance(run.state_in, state_floats);
  advance(run.state_out, state_floats);
  return run;
}

}  // namespace seqweave::kernels::gpu
