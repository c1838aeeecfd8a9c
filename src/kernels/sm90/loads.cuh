#pragma once

#include "kernels/sm90/layout.cuh"

// Loads by TMA, from tensors into a block's buffers.

namespace seqweave::kernels::sm90 {

/// Starts loading `rows` rows into the end of piece `piece` of the buffer, and zeros before
/// them. One thread calls it. With `kJointly`, it loads half the channels into both blocks of a
/// cluster, and the other block does the rest.
template <bool kJointly, int kBoxesAcross, int kPieces>
__device__ __forceinline__ void load_piece(Buffer<kBoxesAcross, kPieces>& buffer, int piece,
                                           const OperandMaps& operand, int set, int batch, int head,
                                           int first_row, int rows, Barrier& barrier) {
  const int own_head = min(head, operand.last_head[set]);
  const int own_batch = min(batch, operand.last_batch[set]);
  if constexpr (kJointly) {
    static_assert(kBoxesAcross == 2);
    const int box = cluster_rank();
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster [%0], [%1, {%2, %3, %4, %5, %6}], [%7], 0b11;" ::"r"(
            gpu::shared_address(buffer.boxes[box][piece])),
        "l"(&operand.maps[set]), "r"(box * kBoxChannels), "r"(rows - gpu::kPieceRows),
        "r"(first_row), "r"(own_head), "r"(own_batch), "r"(barrier.address())
        : "memory");
  } else {
#pragma unroll
    for (int box = 0; box < kBoxesAcross; ++box) {
      asm volatile(
          "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
          " [%0], [%1, {%2, %3, %4, %5, %6}], [%7];" ::"r"(
              gpu::shared_address(buffer.boxes[box][piece])),
          "l"(&operand.maps[set]), "r"(box * kBoxChannels), "r"(rows - gpu::kPieceRows),
          "r"(first_row), "r"(own_head), "r"(own_batch), "r"(barrier.address())
          : "memory");
    }
  }
}

template <Padding kPadding, bool kJointly, int kBoxesAcross, int kPieces>
__device__ __forceinline__ void load_pieces(Buffer<kBoxesAcross, kPieces>& buffer,
                                            const OperandMaps& operand, int batch, int head,
                                            const gpu::Piece (&pieces)[kPieces], Barrier& barrier) {
#pragma unroll
  for (int index = 0; index < kPieces; ++index) {
    const gpu::Piece& piece = pieces[index];
    const int end = piece.row + piece.rows();
    const int rows = kPadding == Padding::Zeros ? piece.rows() : min(end, gpu::kPieceRows);
    load_piece<kJointly>(buffer, index, operand, piece.set, batch, head, end - rows, rows, barrier);
  }
}

/// What all the loads of a tile have in common.
template <Shape kShape>
struct TileLoads {
  __device__ __forceinline__ explicit TileLoads(const gpu::Tile& tile)
      : batch(gpu::uniform(tile.queries.batch)),
        head(gpu::uniform(tile.queries.head)),
        jointly(kShape.clusters && gpu::uniform(tile.shared_steps) > 0) {}

  /// A joint step needs its slot free in both blocks, so their warps must have met first.
  __device__ __forceinline__ void load_step(Side<kShape>::StepBuffer& buffer,
                                            const OperandMaps& operand,
                                            const gpu::Piece (&pieces)[kShape.step_pieces],
                                            Barrier& barrier) const {
    barrier.arrive_expecting(sizeof(buffer));
    if (kShape.clusters && jointly) {
      load_pieces<kShape.padding, kShape.clusters>(buffer, operand, batch, head, pieces, barrier);
    } else {
      load_pieces<kShape.padding, false>(buffer, operand, batch, head, pieces, barrier);
    }
  }

  int batch;
  int head;
  bool jointly;
};

/// The rows that count, where `load_step` puts them.
__device__ __forceinline__ gpu::RowMask loaded_mask(const gpu::Piece& piece) {
  return piece.mask << (gpu::kPieceRows - piece.rows()) % gpu::kPieceRows;
}

}  // namespace seqweave::kernels::sm90
