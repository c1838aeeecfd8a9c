#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "seqweave/mask.hpp"

namespace seqweave {

struct PlacementData;

/// Which tokens each rank holds, and in what order. Immutable, and cheap to copy.
class Placement {
 public:
  /// Nearly equal consecutive runs of the mask's token order, or of the model's without a mask.
  static Placement contiguous(std::int64_t tokens, int ranks,
                              const std::optional<BlockMask>& mask = std::nullopt);

  int ranks() const;
  std::int64_t tokens() const;

  /// The model-order tokens of that rank, as it holds them.
  std::span<const std::int32_t> indices(int rank) const;

  explicit Placement(std::shared_ptr<const PlacementData> data) : data_(std::move(data)) {}
  const PlacementData& data() const { return *data_; }

 private:
  std::shared_ptr<const PlacementData> data_;
};

}  // namespace seqweave
