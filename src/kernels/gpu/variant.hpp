#pragma once

#include "seqweave/tensor.hpp"

namespace seqweave::kernels::gpu {

/// One compiled kernel, and what the host must know to choose and launch it.
struct Variant {
  const void* entry = nullptr;
  ElementType type = ElementType::BFloat16;
  int channels = 0;  ///< Serves every head_dim up to this.
  int tile_rows = 0;
  int block_tiles = 1;  ///< 2 if a block takes tiles in pairs, and loads their common keys once.
  /// 2 if two blocks can instead take a pair, as a cluster. In a schedule, 2 only if they do.
  int cluster_blocks = 1;
  int step_pieces = 0;
  int threads = 0;
  int shared_bytes = 0;
  int blocks_per_processor = 0;  ///< Resident at once, on a card with enough shared memory.
  double speed = 0;              ///< On full tiles, in TFLOP/s on Hopper. Only ratios matter.

  constexpr int tiles_per_processor() const { return blocks_per_processor * block_tiles; }
  /// The tiles that are taken together.
  constexpr int claim_tiles() const { return block_tiles * cluster_blocks; }
  /// The blocks or clusters that run at once.
  constexpr int claimants(int processors) const {
    return processors * blocks_per_processor / cluster_blocks;
  }
};

}  // namespace seqweave::kernels::gpu
