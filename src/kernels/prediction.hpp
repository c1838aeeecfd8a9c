#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "kernels/rows.hpp"
#include "seqweave/dynamic_mask.hpp"

// The kernels that make a dynamic mask, and find what it needs. Entries are as base/pooling.hpp
// describes them, one for each plane in turn; offsets are in bytes from the start of the arena.

namespace seqweave::kernels {

/// Pools consecutive rows of every plane of a tensor.
struct PoolRun {
  std::int32_t tensor = 0;
  std::int32_t first_row = 0;
  std::int32_t rows = 0;
  std::int32_t whole = 0;  ///< 1 for means, 0 for sums.
  std::int64_t offset = 0;
};

/// Where a block's summary is: one mean, or several sums.
struct BlockSummary {
  std::int64_t mean = -1;
  std::int32_t sums_begin = 0;  ///< A range of `ChoiceWork::sums`, if `mean` is negative.
  std::int32_t sums_end = 0;
};

struct ChoiceShape {
  Predictor::Rule rule = Predictor::Rule::TopK;
  double share = 0;
  int planes = 0;
  int head_dim = 0;
  int key_blocks = 0;
  int query_blocks = 0;
  std::int64_t means = 0;  ///< Room for the floats of all blocks' means.
  int keep_tensor = 0;     ///< Bool [batch, query blocks, heads, key blocks].
};

struct ChoiceWork {
  ChoiceShape shape;
  std::vector<BlockSummary> blocks;  ///< The key blocks, then the query blocks.
  std::vector<std::int64_t> sums;
};

/// A query block keeps key blocks by falling score, ties by rising index, until their weights
/// reach `target_weight`. Blocks without valid tokens have the score NaN and are never kept.
/// Weights are integers, so that the order in which they are added does not matter.
constexpr float kFullWeight = 0x1p30F;

constexpr std::uint64_t target_weight(const ChoiceShape& shape, std::uint64_t total) {
  const double all =
      shape.rule == Predictor::Rule::TopK ? shape.key_blocks : static_cast<double>(total);
  // Without the margin, 0.2 of 900 blocks would round up to 181.
  const auto below = static_cast<std::uint64_t>(shape.share * all * (1 - 0x1p-50));
  return below < total ? below + 1 : total;
}

class PredictionKernels {
 public:
  virtual ~PredictionKernels() = default;

  /// Leaves out the tokens that `valid_tensor` marks invalid, if that tensor has data.
  virtual std::unique_ptr<RowLaunch> prepare_pool(const std::vector<PoolRun>& runs,
                                                  int valid_tensor,
                                                  device::Tables& tables) const = 0;
  virtual std::unique_ptr<RowLaunch> prepare_choice(const ChoiceWork& work,
                                                    device::Tables& tables) const = 0;

  /// Sets `needs[plane][key block]`, in pinned memory, to whether any row of `keep` has the block.
  virtual void find_needs(const Tensor& keep, std::uint8_t* needs, device::Queue& queue) const = 0;
};

/// The kernels' code is loaded on return.
std::unique_ptr<PredictionKernels> make_prediction_kernels(device::Context& context);

}  // namespace seqweave::kernels
