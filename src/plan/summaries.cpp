#include "plan/summaries.hpp"

#include "base/pooling.hpp"

namespace seqweave::plan {

Summaries lay_out_summaries(const Problem& problem, int rank) {
  const Shape& shape = problem.shape();
  Summaries layout;
  std::vector<Summary>& entries = layout.entries;
  for (const bool of_keys : {true, false}) {
    const std::int64_t size = of_keys ? shape.key_block_size : shape.query_block_size;
    std::int64_t row = 0;
    for (const TokenRange range : problem.shard(rank).tokens.ranges()) {
      for_each_block(range, size, [&](std::int64_t block, TokenRange part) {
        if (row == 0 || entries.back().block != block) {
          entries.push_back({.of_keys = of_keys, .block = block, .first_row = row});
        }
        row += part.size();
        entries.back().rows += part.size();
        entries.back().whole =
            entries.back().rows == std::min(size, problem.tokens() - block * size);
      });
    }
  }
  const auto is_shared = [](const Summary& entry) { return entry.of_keys || !entry.whole; };
  std::ranges::stable_partition(entries, is_shared);
  for (Summary& entry : entries) {
    entry.offset_bytes = layout.bytes;
    layout.bytes += shape.planes() * (entry.whole ? mean_entry_bytes(shape.head_dim)
                                                  : sum_entry_bytes(shape.head_dim));
    layout.shared_bytes = is_shared(entry) ? layout.bytes : layout.shared_bytes;
  }
  return layout;
}

std::int64_t means_bytes(const Problem& problem, int rank) {
  const Shape& shape = problem.shape();
  return (shape.key_blocks + problem.shard(rank).query_blocks.size()) * shape.planes() *
         mean_entry_bytes(shape.head_dim);
}

}  // namespace seqweave::plan
