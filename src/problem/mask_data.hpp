#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "base/ranges.hpp"
#include "seqweave/mask.hpp"

namespace seqweave {

/// One head's mask, as bands: runs of consecutive queries that attend to the same keys. The bands
/// cover the sequence; the last ranges may reach past its end. Copies share their storage.
class Pattern {
 public:
  /// Everything attends to everything.
  static Pattern dense(std::int64_t tokens);

  /// Adds the queries that follow those added so far.
  void append(TokenRange queries, TokenSet keys);

  std::span<const TokenRange> bands() const { return rows_->bands; }
  const TokenSet& keys(std::size_t band) const { return rows_->key_sets[key_set(band)]; }
  /// Bands that have the same keys, which is common with sliding windows, share a number.
  std::int32_t key_set(std::size_t band) const { return rows_->key_set_of[band]; }

  /// The keys that any of `queries` attends to.
  TokenSet keys_of(const TokenSet& queries) const;
  /// The query-key pairs kept for `queries`, among the first `tokens` keys.
  std::int64_t pairs_of(const TokenSet& queries, std::int64_t tokens) const;

  std::uint64_t hash() const;

 private:
  struct Rows {
    std::vector<TokenRange> bands;
    std::vector<std::int32_t> key_set_of;  ///< By band.
    std::vector<TokenSet> key_sets;
    std::vector<std::int64_t> key_counts;  ///< By set.
    std::unordered_map<std::uint64_t, std::int32_t> key_set_by_hash;
  };

  std::shared_ptr<Rows> rows_ = std::make_shared<Rows>();
};

/// Where the blocks of one side of a mask begin, and where the last one ends.
struct BlockAxis {
  std::vector<std::int64_t> edges;
  /// The size of every block, of which the last may be cut short; 0 if the edges are exact.
  std::int64_t block_size = 0;

  static BlockAxis uniform(std::int64_t blocks, std::int64_t block_size);
  /// Blocks of one size for just this many tokens.
  static BlockAxis exact(std::int64_t tokens, std::int64_t block_size);
  std::int64_t blocks() const { return static_cast<std::int64_t>(edges.size()) - 1; }
  TokenRange block(std::int64_t index) const { return {edges[index], edges[index + 1]}; }
};

/// The indices on which an imported mask's `mask_mod` depends. It was evaluated only within the
/// mask's extents, so on those axes an extent of 1 serves no other.
struct MaskModReads {
  bool batch = false;
  bool head = false;
};

struct MaskData {
  std::int64_t batch = 1;  ///< 1 serves every batch; likewise heads.
  std::int64_t heads = 1;
  MaskModReads mask_mod_reads;
  BlockAxis query;
  BlockAxis key;
  std::vector<Pattern> patterns;         ///< Distinct.
  std::vector<std::int32_t> pattern_of;  ///< By batch * heads + head.
  /// Null for the model's order. Shared, because a model has thousands of masks with one order.
  std::shared_ptr<const std::vector<std::int32_t>> token_order;
  /// The grid of tokens that it was made for, if any. No plan depends on it.
  std::optional<masks::Extent> grid;
  std::uint64_t hash = 0;

  /// Throws unless the mask is for tensors of this shape.
  void check_fits(std::int64_t tensor_batch, std::int64_t tensor_heads, std::int64_t tokens) const;
  void check_fits(std::int64_t tokens) const;
};

/// Drops repeated patterns and computes the hash.
BlockMask finish_mask(MaskData data);

/// Throws unless `extent`, the argument `name`, has positive sides and not too many tokens.
void check_extent(const char* name, const masks::Extent& extent);

/// A mask as integers, for passing between processes that trust each other.
std::vector<std::int64_t> mask_to_words(const BlockMask& mask);
BlockMask mask_from_words(std::span<const std::int64_t> words);

}  // namespace seqweave
