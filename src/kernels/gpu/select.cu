#include "base/arithmetic.hpp"
#include "kernels/gpu/select.hpp"
#include "kernels/gpu/warp.cuh"

namespace seqweave::kernels::gpu {
namespace {

constexpr int kWarps = 8;

/// A warp takes a tile.
__global__ void __launch_bounds__(kWarps* kWarpLanes) select_keys(Selection selection) {
  const int index = blockIdx.x * kWarps + threadIdx.x / kWarpLanes;
  if (index >= selection.tile_count) {
    return;
  }
  Tile& tile = selection.tiles[index];
  const Candidates candidates = selection.candidates[index];
  const std::int64_t mask_row = tile.queries.mask_row;
  int end = tile.queries.keys_begin;
  int pieces = 0;
  for (int first = candidates.begin; first < candidates.end; first += kWarpLanes) {
    const bool exists = first + lane_index() < candidates.end;
    const KeyRun run = exists ? selection.all_keys[first + lane_index()] : KeyRun{};
    const bool kept = exists && (mask_row == kNone || run.block == kNone ||
                                 selection.mask_rows[mask_row + run.block] != 0);
    const unsigned keepers = __ballot_sync(kAllLanes, kept);
    if (kept) {
      selection.kept_keys[end + __popc(keepers & ((1U << lane_index()) - 1))] = run;
      pieces += (run.rows + kPieceRows - 1) / kPieceRows;
    }
    end += __popc(keepers);
  }
  pieces = __reduce_add_sync(kAllLanes, pieces);
  if (lane_index() == 0) {
    tile.queries.keys_end = end;
    if (mask_row != kNone) {
      tile.steps = max(1, (pieces + selection.step_pieces - 1) / selection.step_pieces);
    }
  }
}

}  // namespace

cudaError_t load_select_kernel() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, select_keys);
}

cudaError_t launch_select(const Selection& selection, cudaStream_t stream) {
  select_keys<<<ceil_div(selection.tile_count, kWarps), kWarps * kWarpLanes, 0, stream>>>(
      selection);
  return cudaGetLastError();
}

}  // namespace seqweave::kernels::gpu
