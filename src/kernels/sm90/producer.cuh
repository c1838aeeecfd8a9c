#pragma once

#include "kernels/sm90/loads.cuh"
#include "kernels/sm90/steps.cuh"

// A producer warpgroup. One warp loads keys, one values and one queries, so that none waits for
// another's ring. The first side's fourth warp claims the tiles.

namespace seqweave::kernels::sm90 {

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

/// Calls `load` with the pieces of each step of the tile that this side loads.
template <Shape kShape, class Load>
__device__ __forceinline__ void walk_steps(const gpu::Problem& problem, const gpu::Tile& tile,
                                           int side, gpu::Operand operand, Load load) {
  gpu::KeyCursor cursor(problem, tile, operand);
  const int steps = gpu::uniform(tile.steps);
  const int shared = shared_steps<kShape>(tile);
#pragma unroll 1
  for (int left = steps; left > 0; --left) {
    if (kShape.sides > 1 && loading_side(steps - left, shared, side) != side) {
#pragma unroll
      for (int piece = 0; piece < kShape.step_pieces; ++piece) {
        cursor.pass(problem, operand);
      }
      continue;
    }
    gpu::Piece pieces[kShape.step_pieces];
#pragma unroll
    for (gpu::Piece& piece : pieces) {
      piece = cursor.next(problem, operand);
    }
    load(pieces);
  }
}

template <Shape kShape>
__device__ __forceinline__ void produce_keys(const Parameters& parameters, Shared<kShape>& shared,
                                             int side) {
  const gpu::Problem& problem = parameters.problem;
  Side<kShape>& own = shared.sides[side];
  RingPosition<kShape.key_slots> at;
  Meeting::Position meeting_at;
  shared.follow_tiles(problem, side, [&](const gpu::Tile& tile) {
    const TileLoads<kShape> loads(tile);
    walk_steps<kShape>(problem, tile, side, gpu::Operand::Key, [&](const auto& pieces) {
      own.key_ring.wait_released(at);
      if (loads.jointly) {
        shared.key_meeting.meet(meeting_at);
      }
      if (elect_lane()) {
#pragma unroll
        for (int index = 0; index < kShape.step_pieces; ++index) {
          own.masks[at.slot][index] = loaded_mask(pieces[index]);
        }
        loads.load_step(own.keys[at.slot], parameters.key, pieces, own.key_ring.filled[at.slot]);
      }
      at.advance();
    });
    shared.keys_requested.arrive_as_warp();
    if (gpu::lane_index() == 0) {
      prefetch_state(problem, tile.queries);
    }
  });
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
__device__ __forceinline__ void produce_values(const Parameters& parameters, Shared<kShape>& shared,
                                               int side) {
  const gpu::Problem& problem = parameters.problem;
  Side<kShape>& own = shared.sides[side];
  RingPosition<kShape.value_slots> at;
  Meeting::Position meeting_at;
  std::uint32_t unpatched_parity = 0;
  shared.follow_tiles(problem, side, [&](const gpu::Tile& tile) {
    const TileLoads<kShape> loads(tile);
    walk_steps<kShape>(problem, tile, side, gpu::Operand::Value, [&](const auto& pieces) {
      bool has_holes = false;
#pragma unroll
      for (const gpu::Piece& piece : pieces) {
        has_holes |=
            kShape.padding == Padding::Zeros ? piece.has_holes() : piece.mask != gpu::kFullPiece;
      }
      own.value_ring.wait_released(at);
      if (loads.jointly) {
        shared.value_meeting.meet(meeting_at);
      }
      Barrier& filled = own.value_ring.filled[at.slot];
      if (elect_lane()) {
        loads.load_step(own.values[at.slot], parameters.value, pieces,
                        has_holes ? own.unpatched_values : filled);
      }
      if (has_holes) {
        own.unpatched_values.wait(unpatched_parity);
        unpatched_parity ^= 1;
        clear_holes(own.values[at.slot], pieces);
        filled.arrive_as_warp();
      }
      at.advance();
    });
  });
}

template <Shape kShape>
__device__ __forceinline__ void produce_queries(const Parameters& parameters,
                                                Shared<kShape>& shared, int side) {
  Side<kShape>& own = shared.sides[side];
  RingPosition<1> at;
  shared.follow_tiles(parameters.problem, side, [&](const gpu::Tile& tile) {
    const QueryRun queries = tile.queries;
#pragma unroll 1
    for (int consumer = 0; consumer < kShape.consumers; ++consumer) {
      Ring<1>& ring = own.query_rings[consumer];
      ring.wait_released(at);
      if (elect_lane()) {
        ring.filled[0].arrive_expecting(sizeof(own.queries[consumer]));
        load_piece<false>(own.queries[consumer], 0, parameters.query, queries.query_set,
                          queries.batch, queries.head, queries.query_row + consumer * kGroupRows,
                          group_rows(queries, consumer), ring.filled[0]);
      }
    }
    at.advance();
  });
}

/// In a cluster, the first block claims for both.
template <Shape kShape>
__device__ __forceinline__ void produce_tiles(const gpu::Problem& problem, Shared<kShape>& shared) {
  const int blocks = kShape.clusters ? cluster_blocks() : 1;
  const int rank = kShape.clusters ? cluster_rank() : 0;
  RingPosition<Shared<kShape>::kTileSlots> at;
  Meeting::Position meeting_at;
  int claim = static_cast<int>(__clusterIdx().x);
  for (std::uint32_t parity = 0;; parity ^= 1) {
    const int index = claim < problem.tile_count ? claim * kShape.sides * blocks + rank : kNone;
    shared.tile_ring.wait_released(at);
    if (gpu::lane_index() == 0) {
      shared.tile_indices[at.slot] = index;
    }
    __syncwarp();
    shared.tile_ring.filled[at.slot].arrive_as_warp();
    at.advance();
    if (index == kNone) {
      return;
    }

    // Claiming no sooner leaves the next tile to a block that is free first, if there is one.
    shared.keys_requested.wait(parity);
    if (gpu::lane_index() == 0 && rank == 0) {
      claim = gpu::claim_tile(problem, __clusterGridDimInClusters().x);
    }
    claim = gpu::uniform(claim);
    if (blocks > 1) {
      const int other = shared.tile_meeting.trade(meeting_at, claim);
      claim = rank == 0 ? claim : other;
    }
  }
}

}  // namespace seqweave::kernels::sm90
