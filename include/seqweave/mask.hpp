#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace seqweave {

struct MaskData;

/// Which blocks of keys each block of queries attends to, for the whole sequence without its text.
/// Immutable, and cheap to copy.
class BlockMask {
 public:
  /// `keep` is row-major with `shape` [batch or 1, heads or 1, query blocks, key blocks]. The last
  /// block on each side may be short.
  static BlockMask from_dense(std::span<const std::uint8_t> keep,
                              const std::array<std::int64_t, 4>& shape,
                              std::int64_t query_block_size, std::int64_t key_block_size);

  /// The share of query-key pairs kept, counting the last blocks as whole.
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

}  // namespace masks
}  // namespace seqweave
