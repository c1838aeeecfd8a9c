#pragma once

#include <algorithm>
#include <cstdint>

#include "plan/plan.hpp"

namespace seqweave::plan {

/// Rows of one batch and head of a caller's tensor.
struct PlanePart {
  std::int64_t batch = 0;
  std::int64_t head = 0;
  std::int64_t first_row = 0;
  std::int64_t rows = 0;
  std::int64_t bytes_before = 0;  ///< Of the run that it is part of.
};

/// A run may go on into the next plane, and what kernels and copy engines take may not. Calls
/// `visit(part)` for each plane of the run, whose end in a caller's tensor is `tensor`.
template <class Visit>
void for_each_plane_part(const CopyRun& run, Address tensor, const Shape& shape,
                         std::int64_t plane_rows, const Visit& visit) {
  const std::int64_t size = row_bytes(shape, run.kind);
  const std::int64_t heads = run.kind == RowKind::Byte ? 1 : shape.heads;
  for (std::int64_t done = 0; done < run.rows;) {
    const std::int64_t row = tensor.offset_bytes() / size + done;
    const std::int64_t plane = row / plane_rows;
    const std::int64_t rows = std::min(run.rows - done, plane_rows - row % plane_rows);
    visit(PlanePart{plane / heads, plane % heads, row % plane_rows, rows, done * size});
    done += rows;
  }
}

}  // namespace seqweave::plan
