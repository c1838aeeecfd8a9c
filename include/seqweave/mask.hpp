#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace seqweave {

struct MaskData;

/// How the blocks of an imported mask lie on the sequence. The last on each side may be short.
struct BlockLayout {
  std::int64_t query_block_size = 128;
  std::int64_t key_block_size = 128;
  /// The length of the sequence. Without it or a token order, any length with these blocks fits.
  std::optional<std::int64_t> tokens;
  /// For each position along the mask, the model-order token there. Empty if they are the same.
  std::span<const std::int32_t> token_order;
};

/// For each query block of each head, a list of distinct key blocks in any order.
struct BlockLists {
  std::span<const std::int32_t> indices;  ///< Row-major. Values past a row's count are not read.
  std::span<const std::int32_t> counts;   ///< One for each row.
  std::array<std::int64_t, 4> shape{};    ///< [batch or 1, heads or 1, query blocks, longest list].
};

/// Sets `kept`, row-major [queries, keys], to 1 for the pairs that are kept and 0 for the others.
using MaskMod = std::function<void(std::int64_t batch, std::int64_t head, std::int64_t query_begin,
                                   std::int64_t query_end, std::span<const std::int32_t> keys,
                                   std::span<std::uint8_t> kept)>;

/// Which blocks of keys each block of queries attends to, for the whole sequence without its text.
/// Immutable, and cheap to copy.
class BlockMask {
 public:
  /// `keep` is row-major with `shape` [batch or 1, heads or 1, query blocks, key blocks]. The last
  /// block on each side may be short.
  static BlockMask from_dense(std::span<const std::uint8_t> keep,
                              const std::array<std::int64_t, 4>& shape,
                              std::int64_t query_block_size, std::int64_t key_block_size,
                              std::span<const std::int32_t> token_order = {});

  /// Block-sparse rows, one pattern for all heads: query block `i` keeps the key blocks in
  /// `indices` from `indptr[i]` up to `indptr[i + 1]`.
  static BlockMask from_bsr(std::span<const std::int32_t> indptr,
                            std::span<const std::int32_t> indices, const BlockLayout& layout);

  /// With `key_lengths`, only the first `key_lengths[j]` keys of key block `j` count.
  static BlockMask from_indices(const BlockLists& lists, const BlockLayout& layout,
                                std::span<const std::int32_t> key_lengths = {});

  /// The parts of a FlexAttention mask. A `partial` block keeps exactly the pairs that `mask_mod`
  /// does, or all if that is empty. Throws if it cuts a block into more than 8 x 8 rectangles.
  /// Where the lists have one batch entry or head, what `mask_mod` keeps at index 0 serves all.
  static BlockMask from_flex(const BlockLists& partial, const std::optional<BlockLists>& full,
                             const MaskMod& mask_mod, const BlockLayout& layout);

  /// The share of query-key pairs kept. Last blocks of unknown length count as whole.
  double density() const;

  /// For each position along the mask, the model-order token there. Empty if they are the same.
  std::span<const std::int32_t> token_order() const;

  explicit BlockMask(std::shared_ptr<const MaskData> data) : data_(std::move(data)) {}
  const MaskData& data() const { return *data_; }

 private:
  std::shared_ptr<const MaskData> data_;
};

namespace masks {

using Extent = std::array<std::int64_t, 3>;  ///< Frames, height, width.

/// Sliding-tile attention over a `grid` of tokens in raster order. Each tile attends to a window
/// of tiles around it that slides inward at the borders. There is one window a head, or one for
/// all, counted in tiles; each side is odd or covers its whole axis. Border tiles may be short.
BlockMask sliding_tile(const Extent& grid, const Extent& tile, const std::vector<Extent>& windows);

struct RadialOptions {
  double decay = 1;   ///< Scales the width of the bands.
  bool sink = false;  ///< Every query attends to the whole first frame.
  std::int64_t block_size = 128;
};

/// Radial attention over a `grid` of tokens in raster order, the same for all heads. Adjacent
/// frames attend to each other fully, and others in a band that halves as their distance doubles.
/// A short last block is dense both ways.
BlockMask radial(const Extent& grid, const RadialOptions& options);

}  // namespace masks
}  // namespace seqweave
