#pragma once

#include "seqweave/tensor.hpp"

namespace seqweave::kernels::gpu {

/// One compiled kernel, and what the host must know to choose and launch it.
struct Variant {
  const void* entry = nullptr;
  ElementType type = ElementType::BFloat16;
  int channels = 0;  ///< Serves every head_dim up to this.
  int tile_rows = 0;
  int step_pieces = 0;
  int threads = 0;
  int shared_bytes = 0;
  int blocks_per_processor = 0;  ///< Resident at once, on a card with enough shared memory.
  double speed = 0;              ///< On full tiles, in TFLOP/s on Hopper. Only ratios matter.
};

}  // namespace seqweave::kernels::gpu
