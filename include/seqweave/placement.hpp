#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "seqweave/dynamic_mask.hpp"
#include "seqweave/mask.hpp"
#include "seqweave/topology.hpp"

namespace seqweave {

struct PlacementData;

/// Which tokens each rank holds, and in what order. Immutable, and cheap to copy.
class Placement {
 public:
  /// Nearly equal consecutive runs of the mask's token order, or of the model's without a mask.
  static Placement contiguous(std::int64_t tokens, int ranks,
                              const std::optional<BlockMask>& mask = std::nullopt);
  /// Likewise of a dynamic mask's token order.
  static Placement along(std::int64_t tokens, int ranks, const BlockGrid& grid);

  /// Reads what `save` or `to_json` wrote.
  static Placement load(const std::string& path);
  static Placement from_json(std::string_view text);

  /// The file appears whole or not at all.
  void save(const std::string& path) const;
  std::string to_json() const;

  int ranks() const;
  std::int64_t tokens() const;

  /// The model-order tokens of that rank, as it holds them.
  std::span<const std::int32_t> indices(int rank) const;

  explicit Placement(std::shared_ptr<const PlacementData> data) : data_(std::move(data)) {}
  const PlacementData& data() const { return *data_; }

 private:
  std::shared_ptr<const PlacementData> data_;
};

struct PlaceOptions {
  /// Without it, the length that a mask fixes, or else that of whole blocks.
  std::optional<std::int64_t> tokens;
  /// Without one, all links cost the same.
  std::optional<Topology> topology;
};

/// One placement for all the `masks` of a model, where an empty entry is a dense layer. It seeks
/// the fewest bytes for `hybrid` and `demand` among placements whose tokens and work are within 5%
/// of the mean. If the contiguous placement is one of those, neither strategy moves more than with
/// it. Each rank's tokens ascend in the token order that most masks have. The result depends on the
/// arguments alone, so every rank may compute it for itself.
Placement place(std::span<const std::optional<BlockMask>> masks, int ranks,
                const PlaceOptions& options = {});

}  // namespace seqweave
