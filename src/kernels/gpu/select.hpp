#pragma once

#include <cuda_runtime_api.h>

#include "kernels/gpu/tile.hpp"

// Under a dynamic mask, a small kernel first writes out each tile's key list, so that the attention
// kernels only ever walk plain lists.

namespace seqweave::kernels::gpu {

/// A tile's runs in the table of all that it might attend to.
struct Candidates {
  std::int32_t begin = 0;
  std::int32_t end = 0;
};

struct Selection {
  Tile* tiles;
  const Candidates* candidates;  ///< By tile.
  int tile_count;
  int step_pieces;
  const KeyRun* all_keys;
  const std::uint8_t* mask_rows;
  KeyRun* kept_keys;
};

cudaError_t load_select_kernel();

/// Copies the runs that each tile keeps to `kept_keys`, from its `keys_begin` on, and sets its
/// `keys_end` and `steps` to match. A tile without a mask row keeps all its runs, and its steps.
cudaError_t launch_select(const Selection& selection, cudaStream_t stream);

}  // namespace seqweave::kernels::gpu
