#pragma once

#include "kernels/sm90/loads.cuh"

// A weight of 0 does not cancel a NaN, so the values of rows that do not count become zeros after
// they arrive and before the consumers see them.

namespace seqweave::kernels::sm90 {

template <Padding kPadding, int kPieces>
__device__ __forceinline__ bool need_cleaning(const gpu::Piece (&pieces)[kPieces]) {
  bool need = false;
#pragma unroll
  for (const gpu::Piece& piece : pieces) {
    need |= kPadding == Padding::Zeros ? piece.has_holes() : piece.mask != gpu::kFullPiece;
  }
  return need;
}

template <int kBoxesAcross, int kPieces>
__device__ __forceinline__ void clear_holes(Buffer<kBoxesAcross, kPieces>& buffer,
                                            const gpu::Piece (&pieces)[kPieces]) {
  constexpr int kRowChunks = kBoxRowBytes / sizeof(uint4);
  const int lane = gpu::lane_index();
  // A lane has whole rows. Neighbours take their chunks in different orders, so their banks differ.
#pragma unroll 1
  for (int turn = 0; turn < kRowChunks; ++turn) {
    const int chunk = lane * kRowChunks + (lane + turn) % kRowChunks;
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
#pragma unroll
      for (int row = 0; row < gpu::kPieceRows; row += gpu::kWarpLanes) {
        if ((static_cast<std::uint32_t>(loaded_mask(pieces[piece]) >> row) >> lane & 1) == 0) {
#pragma unroll
          for (int box = 0; box < kBoxesAcross; ++box) {
            reinterpret_cast<uint4*>(buffer.boxes[box][piece])[row * kRowChunks + chunk] = uint4{};
          }
        }
      }
    }
  }
  fence_async_proxy();
  __syncwarp();
}

/// One warp of a side uses it, for each step that needs cleaning, in order.
template <Shape kShape>
class Cleaner {
 public:
  /// Waits for the values that are loaded into the slot, and then hands them to the consumers.
  __device__ __forceinline__ void clean(Side<kShape>& side, int slot,
                                        const gpu::Piece (&pieces)[kShape.step_pieces]) {
    side.unclean_values[slot].wait(parities_ >> slot & 1);
    parities_ ^= 1U << slot;
    clear_holes(side.values[slot], pieces);
    side.value_ring.filled[slot].arrive_as_warp();
  }

 private:
  std::uint32_t parities_ = 0;  ///< A bit for each slot.
};

}  // namespace seqweave::kernels::sm90
