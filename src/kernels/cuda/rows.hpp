#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>

#include "kernels/rows.hpp"

// The launchers of rows.cu. Tables are on the device; each returns the status of its launch.

namespace seqweave::kernels::cuda {

/// No run of a pack table is longer, so that one block can take one run.
constexpr int kPackRunRows = 256;

/// The part of a run that one block takes, after `skipped` rows.
inline PackRun piece_of(PackRun run, std::int32_t skipped) {
  run.first_row += skipped;
  run.rows = std::min(run.rows - skipped, kPackRunRows);
  run.arena_offset_bytes += std::int64_t{skipped} * run.row_bytes;
  return run;
}

cudaError_t load_row_kernels();

cudaError_t launch_pack(const PackRun* runs, int count, PackDirection direction,
                        const RowMemory& memory, cudaStream_t stream);

cudaError_t launch_merge(const MergeRun* runs, int count, int most_rows, ElementType type,
                         int head_dim, std::byte* arena, cudaStream_t stream);

cudaError_t launch_spoil(const std::uint64_t* condition, const std::array<Tensor, 4>& tensors,
                         cudaStream_t stream);

}  // namespace seqweave::kernels::cuda
