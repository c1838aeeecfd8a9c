#pragma once

#include <cuda_runtime_api.h>

#include "kernels/gpu/lists.hpp"

// Under a dynamic mask, small kernels first write out each tile's key list, so that the attention
// kernels only ever walk plain lists.

namespace seqweave::kernels::gpu {

/// The tables are those of `Lists`, for all batches.
struct Selection {
  Tile* tiles;
  Entries* candidates;
  const Entries* cohorts;
  Batch batch;
  int step_pieces;
  bool paired;
  const KeyRun* all_keys;
  const std::uint8_t* mask_rows;
  KeyRun* kept_keys;
};

cudaError_t load_select_kernels();

/// Copies the runs that each tile of the batch keeps to `kept_keys`, from its `keys_begin` on, and
/// sets its `keys_end` and `steps` to match. A tile without a mask row keeps all its runs, and its
/// steps. Two tiles of a pair with the same candidates get the runs that both keep first, and their
/// `shared_steps`. Then puts each cohort's tiles or pairs, with their candidates, longest first.
cudaError_t launch_select(const Selection& selection, cudaStream_t stream);

}  // namespace seqweave::kernels::gpu
