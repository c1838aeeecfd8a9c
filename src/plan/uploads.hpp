#pragma once

#include <vector>

#include "plan/plan.hpp"

namespace seqweave::plan {

/// One copy to the host: rows of one batch and head of a caller's tensor, or one row of the arena.
struct Upload {
  Address from;
  Address to;
  std::int64_t rows = 1;
  std::int64_t row_bytes = 0;
  std::int64_t batch = 0;
  std::int64_t head = 0;
  std::int64_t first_row = 0;
  std::int64_t runs = 1;  ///< Of `rows` each, which begin `period_rows` apart.
  std::int64_t period_rows = 0;
};

/// What a copy engine is given for a copy to staging memory. Of the caller's tensors, that may read
/// only the rank's own `shard_rows` queries, keys and values of each plane.
std::vector<Upload> list_uploads(const Copy& copy, const Shape& shape, std::int64_t shard_rows);

}  // namespace seqweave::plan
