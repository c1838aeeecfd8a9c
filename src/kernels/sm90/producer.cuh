#pragma once

#include "kernels/sm90/layout.cuh"

// The producer warpgroup. One warp claims tiles and loads keys, one loads values and one queries,
// so that none waits for another's ring.

namespace seqweave::kernels::sm90 {

/// Starts loading `rows` rows into the end of piece `piece` of the buffer, and zeros before
/// them. One thread calls it.
template <int kBoxesAcross, int kPieces>
__device__ __forceinline__ void load_piece(Buffer<kBoxesAcross, kPieces>& buffer, int piece,
                                           const OperandMaps& operand, int set, int batch, int head,
                                           int first_row, int rows, Barrier& barrier) {
#pragma unroll
  for (int box = 0; box < kBoxesAcross; ++box) {
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4, %5, %6}], [%7];" ::"r"(
            gpu::shared_address(buffer.boxes[box][piece])),
        "l"(&operand.maps[set]), "r"(box * kBoxChannels), "r"(rows - gpu::kPieceRows),
        "r"(first_row), "r"(min(head, operand.last_head[set])),
        "r"(min(batch, operand.last_batch[set])), "r"(barrier.address())
        : "memory");
  }
}

template <Padding kPadding, int kBoxesAcross, int kPieces>
__device__ __forceinline__ void load_step(Buffer<kBoxesAcross, kPieces>& buffer,
                                          const OperandMaps& operand, int batch, int head,
                                          const gpu::Piece (&pieces)[kPieces], Barrier& barrier) {
  barrier.arrive_expecting(sizeof(buffer));
#pragma unroll
  for (int index = 0; index < kPieces; ++index) {
    const gpu::Piece& piece = pieces[index];
    const int end = piece.row + piece.rows();
    const int rows = kPadding == Padding::Zeros ? piece.rows() : min(end, gpu::kPieceRows);
    load_piece(buffer, index, operand, piece.set, batch, head, end - rows, rows, barrier);
  }
}

/// The rows that count, where `load_step` puts them.
__device__ __forceinline__ gpu::RowMask loaded_mask(const gpu::Piece& piece) {
  return piece.mask << (gpu::kPieceRows - piece.rows()) % gpu::kPieceRows;
}

/// The consumers read the state that a tile continues only when they finish it.
__device__ __forceinline__ void prefetch_state(const gpu::Problem& problem,
                                               const QueryRun& queries) {
  if (queries.state_in != kNone) {
    const int floats = queries.rows * (problem.head_dim + kStateExtraFloats);
    asm volatile(
        "cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(problem.states + queries.state_in),
        "r"(floats * static_cast<int>(sizeof(float))));
  }
}

template <Shape kShape>
__device__ __forceinline__ void produce_tiles_and_keys(const Parameters& parameters,
                                                       Shared<kShape>& shared) {
  const gpu::Problem& problem = parameters.problem;
  RingPosition<Shared<kShape>::kTileSlots> tile_at;
  RingPosition<kShape.key_slots> at;
  int tile_index = static_cast<int>(blockIdx.x);
  while (true) {
    shared.tile_ring.wait_released(tile_at);
    if (gpu::lane_index() == 0) {
      shared.tile_indices[tile_at.slot] = tile_index;
    }
    __syncwarp();
    shared.tile_ring.filled[tile_at.slot].arrive_as_warp();
    tile_at.advance();
    if (tile_index >= problem.tile_count) {
      return;
    }

    const gpu::Tile& tile = problem.tiles[tile_index];
    const int batch = gpu::uniform(tile.queries.batch);
    const int head = gpu::uniform(tile.queries.head);
    gpu::KeyCursor cursor(problem, tile, gpu::Operand::Key);
#pragma unroll 1
    for (int steps = gpu::uniform(tile.steps); steps > 0; --steps) {
      gpu::Piece pieces[kShape.step_pieces];
#pragma unroll
      for (gpu::Piece& piece : pieces) {
        piece = cursor.next(problem, gpu::Operand::Key);
      }
      shared.key_ring.wait_released(at);
      if (elect_lane()) {
#pragma unroll
        for (int index = 0; index < kShape.step_pieces; ++index) {
          shared.masks[at.slot][index] = loaded_mask(pieces[index]);
        }
        load_step<kShape.padding>(shared.keys[at.slot], parameters.key, batch, head, pieces,
                                  shared.key_ring.filled[at.slot]);
      }
      at.advance();
    }

    // Claiming only now leaves the next tile to a block that is free sooner, if there is one.
    if (gpu::lane_index() == 0) {
      prefetch_state(problem, tile.queries);
      tile_index = gpu::claim_tile(problem);
    }
    tile_index = gpu::uniform(tile_index);
  }
}

/// A weight of 0 does not cancel a NaN, so the values of rows that do not count become zeros.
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

template <Shape kShape>
__device__ __forceinline__ void produce_values(const Parameters& parameters,
                                               Shared<kShape>& shared) {
  RingPosition<kShape.value_slots> at;
  std::uint32_t unpatched_parity = 0;
  shared.follow_tiles(parameters.problem, [&](const gpu::Tile& tile) {
    const int batch = gpu::uniform(tile.queries.batch);
    const int head = gpu::uniform(tile.queries.head);
    gpu::KeyCursor cursor(parameters.problem, tile, gpu::Operand::Value);
#pragma unroll 1
    for (int steps = gpu::uniform(tile.steps); steps > 0; --steps) {
      gpu::Piece pieces[kShape.step_pieces];
      bool has_holes = false;
#pragma unroll
      for (gpu::Piece& piece : pieces) {
        piece = cursor.next(parameters.problem, gpu::Operand::Value);
        has_holes |=
            kShape.padding == Padding::Zeros ? piece.has_holes() : piece.mask != gpu::kFullPiece;
      }
      shared.value_ring.wait_released(at);
      Barrier& filled = shared.value_ring.filled[at.slot];
      if (elect_lane()) {
        load_step<kShape.padding>(shared.values[at.slot], parameters.value, batch, head, pieces,
                                  has_holes ? shared.unpatched_values : filled);
      }
      if (has_holes) {
        shared.unpatched_values.wait(unpatched_parity);
        unpatched_parity ^= 1;
        clear_holes(shared.values[at.slot], pieces);
        filled.arrive_as_warp();
      }
      at.advance();
    }
  });
}

template <Shape kShape>
__device__ __forceinline__ void produce_queries(const Parameters& parameters,
                                                Shared<kShape>& shared) {
  RingPosition<1> at;
  shared.follow_tiles(parameters.problem, [&](const gpu::Tile& tile) {
    const QueryRun queries = tile.queries;
#pragma unroll 1
    for (int consumer = 0; consumer < kShape.consumers; ++consumer) {
      Ring<1>& ring = shared.query_rings[consumer];
      ring.wait_released(at);
      if (elect_lane()) {
        ring.filled[0].arrive_expecting(sizeof(shared.queries[consumer]));
        load_piece(shared.queries[consumer], 0, parameters.query, queries.query_set, queries.batch,
                   queries.head, queries.query_row + consumer * kGroupRows,
                   group_rows(queries, consumer), ring.filled[0]);
      }
    }
    at.advance();
  });
}

}  // namespace seqweave::kernels::sm90
