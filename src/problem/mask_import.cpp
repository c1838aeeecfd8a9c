#include <fmt/ranges.h>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/limits.hpp"
#include "problem/mask_data.hpp"
#include "problem/token_order.hpp"

namespace seqweave {
namespace {

using Shape4 = std::array<std::int64_t, 4>;

/// Each run of rows becomes a tile and each run of columns a step of the kernel, however short.
constexpr std::int64_t kMostRunsInBlock = 8;

bool within_limit(std::int64_t value) { return value >= 1 && value <= kMaxTokens; }

/// `name` is the array, of `elements` values, whose shape this is. Its rows may be empty.
void check_shape(std::string_view name, const Shape4& shape, std::size_t elements) {
  if (!std::all_of(shape.begin(), shape.end() - 1, within_limit) ||
      shape[0] * shape[1] > kMaxPlanes) {
    fail("{} has shape [{}]; expected no empty dimension and at most {} heads in all batches", name,
         fmt::join(shape, ", "), kMaxPlanes);
  }
  const std::int64_t rows = shape[0] * shape[1] * shape[2];
  const auto count = static_cast<std::int64_t>(elements);
  if (count % rows != 0 || count / rows != shape[3]) {
    fail("{} has {} values; expected as many as its shape [{}]", name, count,
         fmt::join(shape, ", "));
  }
}

/// A mask without its patterns. Unless the layout or `key_blocks` says otherwise, the keys reach
/// as far as the query blocks do.
MaskData outline(const Shape4& shape, const BlockLayout& layout,
                 std::optional<std::int64_t> key_blocks = std::nullopt) {
  const std::int64_t query_size = layout.query_block_size;
  const std::int64_t key_size = layout.key_block_size;
  if (!within_limit(query_size) || !within_limit(key_size)) {
    fail("block_size is ({}, {}); expected sizes from 1 to {}", query_size, key_size, kMaxTokens);
  }
  if ((shape[2] - 1) * query_size >= kMaxTokens) {
    fail("the mask has {} query blocks of {} tokens; expected at most {} tokens", shape[2],
         query_size, kMaxTokens);
  }
  MaskData data{.batch = shape[0], .heads = shape[1]};
  std::optional<std::int64_t> tokens = layout.tokens;
  if (!layout.token_order.empty()) {
    if (tokens && *tokens != std::ssize(layout.token_order)) {
      fail("token_order has {} tokens; expected the mask's {}", layout.token_order.size(), *tokens);
    }
    tokens = std::ssize(layout.token_order);
    data.token_order =
        std::make_shared<const std::vector<std::int32_t>>(checked_token_order(layout.token_order));
  }
  if (!tokens) {
    data.query = BlockAxis::uniform(shape[2], query_size);
    data.key = BlockAxis::uniform(key_blocks.value_or(ceil_div(shape[2] * query_size, key_size)),
                                  key_size);
    return data;
  }
  const auto check_side = [&](const char* side, std::int64_t blocks, std::int64_t size) {
    if (*tokens <= (blocks - 1) * size || *tokens > blocks * size) {
      fail("{} {}; expected {} to {} for {} {} blocks of {}",
           layout.tokens ? "tokens is" : "token_order has length", *tokens, (blocks - 1) * size + 1,
           blocks * size, blocks, side, size);
    }
  };
  check_side("query", shape[2], query_size);
  if (key_blocks) {
    check_side("key", *key_blocks, key_size);
  }
  data.query = BlockAxis::exact(*tokens, query_size);
  data.key = BlockAxis::exact(*tokens, key_size);
  return data;
}

/// One row of blocks of one head.
struct Row {
  std::int64_t index;                 ///< Among the rows of all heads.
  std::array<std::int64_t, 3> place;  ///< Batch, head and query block.
  TokenRange queries;
};

/// Calls `add_row(row, pattern)` for each row in turn.
template <class AddRow>
BlockMask fill(MaskData& data, const AddRow& add_row) {
  std::int64_t index = 0;
  for (std::int32_t plane = 0; plane < data.batch * data.heads; ++plane) {
    Pattern& pattern = data.patterns.emplace_back();
    data.pattern_of.push_back(plane);
    for (std::int64_t block = 0; block < data.query.blocks(); ++block, ++index) {
      add_row(Row{index, {plane / data.heads, plane % data.heads, block}, data.query.block(block)},
              pattern);
    }
  }
  return finish_mask(std::move(data));
}

/// `where` gives the row's name in errors.
template <class Where>
std::vector<std::int32_t> sorted_blocks(std::span<const std::int32_t> listed,
                                        std::int64_t key_blocks, const Where& where) {
  std::vector<std::int32_t> blocks(listed.begin(), listed.end());
  std::ranges::sort(blocks);
  if (!blocks.empty() && (blocks.front() < 0 || blocks.back() >= key_blocks)) {
    fail("{} names key block {}; expected 0 to {}", where(),
         blocks.front() < 0 ? blocks.front() : blocks.back(), key_blocks - 1);
  }
  if (const auto twice = std::ranges::adjacent_find(blocks); twice != blocks.end()) {
    fail("{} names key block {} twice; expected each at most once", where(), *twice);
  }
  return blocks;
}

/// Lists of blocks, with the names that their arrays have in errors.
class NamedLists {
 public:
  NamedLists(const BlockLists& lists, const char* indices_name, const char* counts_name)
      : lists_(lists), indices_name_(indices_name), counts_name_(counts_name) {
    check_shape(indices_name, lists.shape, lists.indices.size());
    if (std::ssize(lists.counts) != lists.shape[0] * lists.shape[1] * lists.shape[2]) {
      fail("{} has {} values; expected one for each row of {}, whose shape is [{}]", counts_name,
           lists.counts.size(), indices_name, fmt::join(lists.shape, ", "));
    }
  }

  std::vector<std::int32_t> blocks(const Row& row, const BlockAxis& key) const {
    const std::int32_t count = lists_.counts[row.index];
    if (count < 0 || count > lists_.shape[3]) {
      fail("{}[{}] is {}; expected 0 to {}", counts_name_, fmt::join(row.place, ", "), count,
           lists_.shape[3]);
    }
    return sorted_blocks(
        lists_.indices.subspan(row.index * lists_.shape[3], count), key.blocks(),
        [&] { return fmt::format("{}[{}]", indices_name_, fmt::join(row.place, ", ")); });
  }

 private:
  BlockLists lists_;
  const char* indices_name_;
  const char* counts_name_;
};

TokenSet keys_in(std::span<const std::int32_t> sorted, const BlockAxis& key,
                 std::span<const std::int32_t> key_lengths = {}) {
  TokenSet keys;
  for (const std::int32_t block : sorted) {
    const TokenRange whole = key.block(block);
    keys.append(key_lengths.empty() ? whole : whole.overlap({0, whole.begin + key_lengths[block]}));
  }
  return keys;
}

/// Throws unless the kept pairs of a partial block form a few rectangles. Its first row of flags
/// begins at `flags`, and the next `stride` later.
void check_simple(const Row& row, std::int32_t block, std::int64_t columns,
                  const std::uint8_t* flags, std::int64_t stride) {
  std::int64_t row_runs = 0;
  std::vector<bool> column_differs(columns);
  for (std::int64_t query = 0; query < row.queries.size(); ++query, flags += stride) {
    if (query == 0 || !std::equal(flags, flags + columns, flags - stride)) {
      ++row_runs;
      for (std::int64_t column = 1; column < columns; ++column) {
        column_differs[column] = column_differs[column] || flags[column] != flags[column - 1];
      }
    }
  }
  const auto column_runs = 1 + std::count(column_differs.begin(), column_differs.end(), true);
  if (std::max<std::int64_t>(row_runs, column_runs) > kMostRunsInBlock) {
    fail(
        "mask_mod cuts the partial block at batch {}, head {}, query block {}, key block {} into "
        "{} x {} runs of equal rows and columns; expected at most {} each way. To keep such blocks "
        "whole, pass block_mask.to_dense().bool() to from_dense",
        row.place[0], row.place[1], row.place[2], block, row_runs, column_runs, kMostRunsInBlock);
  }
}

/// Adds a row whose `partial` blocks keep the pairs that `mask_mod` does.
void add_partial_row(const Row& row, const TokenSet& whole, std::span<const std::int32_t> partial,
                     const BlockAxis& key, const MaskMod& mask_mod, Pattern& pattern) {
  std::vector<std::int32_t> keys;
  for (const std::int32_t block : partial) {
    for (auto token = key.edges[block]; token < key.edges[block + 1]; ++token) {
      keys.push_back(static_cast<std::int32_t>(token));
    }
  }
  const std::int64_t stride = std::ssize(keys);
  std::vector<std::uint8_t> kept(row.queries.size() * stride);
  mask_mod(row.place[0], row.place[1], row.queries.begin, row.queries.end, keys, kept);

  const std::uint8_t* flags = kept.data();
  for (const std::int32_t block : partial) {
    check_simple(row, block, key.block(block).size(), flags, stride);
    flags += key.block(block).size();
  }
  TokenSet all;
  flags = kept.data();
  for (auto query = row.queries.begin; query < row.queries.end; ++query, flags += stride) {
    if (query == row.queries.begin || !std::equal(flags, flags + stride, flags - stride)) {
      TokenSet some;
      for (std::int64_t column = 0; column < stride; ++column) {
        if (flags[column] != 0) {
          some.append({keys[column], keys[column] + 1});
        }
      }
      all = whole.united(some);
    }
    pattern.append({query, query + 1}, all);
  }
}

}  // namespace

BlockMask BlockMask::from_dense(std::span<const std::uint8_t> keep, const Shape4& shape,
                                std::int64_t query_block_size, std::int64_t key_block_size,
                                std::span<const std::int32_t> token_order) {
  check_shape("keep", shape, keep.size());
  if (!within_limit(shape[3])) {
    fail("keep has {} key blocks; expected 1 to {}", shape[3], kMaxTokens);
  }
  MaskData data = outline(shape, {query_block_size, key_block_size, {}, token_order}, shape[3]);
  std::vector<std::int32_t> columns(shape[3]);
  return fill(data, [&](const Row& row, Pattern& pattern) {
    // No branch on the flags: those of a scattered mask cannot be predicted.
    std::size_t count = 0;
    std::int32_t column = 0;
    for (const std::uint8_t flag : keep.subspan(row.index * shape[3], shape[3])) {
      columns[count] = column++;
      count += flag != 0 ? 1 : 0;
    }
    pattern.append(row.queries, keys_in(std::span(columns).first(count), data.key));
  });
}

BlockMask BlockMask::from_bsr(std::span<const std::int32_t> indptr,
                              std::span<const std::int32_t> indices, const BlockLayout& layout) {
  if (!within_limit(std::ssize(indptr) - 1)) {
    fail("indptr has {} values; expected one more than there are query blocks", indptr.size());
  }
  if (indptr.front() != 0 || indptr.back() != std::ssize(indices)) {
    fail("indptr runs from {} to {}; expected 0 to the length of indices, {}", indptr.front(),
         indptr.back(), indices.size());
  }
  if (const auto fall = std::ranges::is_sorted_until(indptr); fall != indptr.end()) {
    fail("indptr[{}] is {}; expected at least the {} before it", fall - indptr.begin(), *fall,
         *(fall - 1));
  }
  MaskData data = outline({1, 1, std::ssize(indptr) - 1}, layout);
  return fill(data, [&](const Row& row, Pattern& pattern) {
    const auto listed = indices.first(indptr[row.index + 1]).subspan(indptr[row.index]);
    const auto where = [&] { return fmt::format("row {} of indices", row.index); };
    pattern.append(row.queries, keys_in(sorted_blocks(listed, data.key.blocks(), where), data.key));
  });
}

BlockMask BlockMask::from_indices(const BlockLists& lists, const BlockLayout& layout,
                                  std::span<const std::int32_t> key_lengths) {
  const NamedLists named(lists, "indices", "counts");
  MaskData data = outline(lists.shape, layout);
  if (!key_lengths.empty() && std::ssize(key_lengths) != data.key.blocks()) {
    fail("key_lengths has {} values; expected one for each of the {} key blocks",
         key_lengths.size(), data.key.blocks());
  }
  for (std::int64_t block = 0; block < std::ssize(key_lengths); ++block) {
    if (key_lengths[block] < 0 || key_lengths[block] > data.key.block(block).size()) {
      fail("key_lengths[{}] is {}; expected 0 to {}", block, key_lengths[block],
           data.key.block(block).size());
    }
  }
  return fill(data, [&](const Row& row, Pattern& pattern) {
    pattern.append(row.queries, keys_in(named.blocks(row, data.key), data.key, key_lengths));
  });
}

BlockMask BlockMask::from_flex(const BlockLists& partial, const std::optional<BlockLists>& full,
                               const MaskMod& mask_mod, const BlockLayout& layout) {
  const NamedLists partial_lists(partial, "kv_indices", "kv_num_blocks");
  std::optional<NamedLists> full_lists;
  if (full) {
    full_lists.emplace(*full, "full_kv_indices", "full_kv_num_blocks");
    if (!std::equal(full->shape.begin(), full->shape.end() - 1, partial.shape.begin())) {
      fail("full_kv_indices has shape [{}]; expected the rows of kv_indices, whose shape is [{}]",
           fmt::join(full->shape, ", "), fmt::join(partial.shape, ", "));
    }
  }
  MaskData data = outline(partial.shape, layout);
  return fill(data, [&](const Row& row, Pattern& pattern) {
    const std::vector<std::int32_t> blocks = partial_lists.blocks(row, data.key);
    const TokenSet listed = keys_in(blocks, data.key);
    const TokenSet whole =
        full_lists ? keys_in(full_lists->blocks(row, data.key), data.key) : TokenSet();
    if (!whole.intersected(listed).empty()) {
      fail("kv_indices[{}] names key block {}, as full_kv_indices does; expected it in only one",
           fmt::join(row.place, ", "),
           whole.intersected(listed).ranges()[0].begin / layout.key_block_size);
    }
    if (mask_mod && !blocks.empty()) {
      add_partial_row(row, whole, blocks, data.key, mask_mod, pattern);
    } else {
      pattern.append(row.queries, whole.united(listed));
    }
  });
}

}  // namespace seqweave
