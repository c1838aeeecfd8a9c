#pragma once

#include <optional>
#include <span>
#include <vector>

#include "problem/mask_data.hpp"

namespace seqweave::placement {

/// A model's masks, reduced to their distinct patterns. Refers to the masks, which must outlive it.
///
/// Dense layers are left out: they cost the same under every placement with balanced tokens.
struct MaskSet {
  struct Entry {
    const Pattern* pattern;
    int order;                      ///< An index into `positions`.
    double weight;                  ///< Its share of all heads of all masks.
    std::vector<TokenSet> islands;  ///< Of places in its order. None if there are very many.
  };

  std::int64_t tokens = 0;
  /// The first mask with the commonest token order. "Position" means a place in that order.
  std::optional<BlockMask> leader;
  /// For each distinct token order, the position of each of its places.
  std::vector<std::vector<std::int32_t>> positions;
  std::vector<Entry> entries;  ///< Heaviest first.
  /// By position: the keys that its query attends to, averaged over the entries.
  std::vector<double> work;

  /// Throws unless all masks are for one sequence of `length` tokens. Without one, it is the
  /// length that a mask fixes, or else that of whole blocks.
  MaskSet(std::span<const std::optional<BlockMask>> masks, std::optional<std::int64_t> length);

  /// The model-order token at a position.
  std::int32_t token(std::int64_t position) const;

  /// Given the part that each position is in, the places that each part has in one token order.
  std::vector<TokenSet> split(int order, std::span<const std::int32_t> part_at, int parts) const;
};

}  // namespace seqweave::placement
