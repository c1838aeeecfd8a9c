#pragma once

#include "kernels/sm90/claims.cuh"
#include "kernels/sm90/cleaner.cuh"
#include "kernels/sm90/steps.cuh"

// A producer warpgroup. One warp loads keys, one values and one queries, so that none waits for
// another's ring. The first side's warp for queries also claims the tiles. The fourth warp leaves
// at once unless it has values to clean: one more warp that polls a barrier costs 1% of the speed.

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

template <Shape kShape>
__device__ __forceinline__ void produce_values(const Parameters& parameters, Shared<kShape>& shared,
                                               int side) {
  const gpu::Problem& problem = parameters.problem;
  Side<kShape>& own = shared.sides[side];
  RingPosition<kShape.value_slots> at;
  Meeting::Position meeting_at;
  Cleaner<kShape> cleaner;
  shared.follow_tiles(problem, side, [&](const gpu::Tile& tile) {
    const TileLoads<kShape> loads(tile);
    walk_steps<kShape>(problem, tile, side, gpu::Operand::Value, [&](const auto& pieces) {
      const bool unclean = need_cleaning<kShape.padding>(pieces);
      own.value_ring.wait_released(at);
      if (loads.jointly) {
        shared.value_meeting.meet(meeting_at);
      }
      if (elect_lane()) {
        loads.load_step(own.values[at.slot], parameters.value, pieces,
                        unclean ? own.unclean_values[at.slot] : own.value_ring.filled[at.slot]);
      }
      if (!kShape.cleaning_warp && unclean) {
        cleaner.clean(own, at.slot, pieces);
      }
      at.advance();
    });
  });
}

/// Walks the same steps as `produce_values`, and stops at those that need cleaning.
template <Shape kShape>
__device__ __forceinline__ void clean_values(const gpu::Problem& problem, Shared<kShape>& shared,
                                             int side) {
  RingPosition<kShape.value_slots> at;
  Cleaner<kShape> cleaner;
  shared.follow_tiles(problem, side, [&](const gpu::Tile& tile) {
    walk_steps<kShape>(problem, tile, side, gpu::Operand::Value, [&](const auto& pieces) {
      if (need_cleaning<kShape.padding>(pieces)) {
        cleaner.clean(shared.sides[side], at.slot, pieces);
      }
      at.advance();
    });
  });
}

template <Shape kShape>
__device__ __forceinline__ void produce_queries(const Parameters& parameters,
                                                Shared<kShape>& shared, int side) {
  const gpu::Problem& problem = parameters.problem;
  Side<kShape>& own = shared.sides[side];
  RingPosition<1> at;
  Claims<kShape> claims;
  if (side == 0) {
    claims.take_first(problem, shared);
  }
  shared.follow_tiles(problem, side, [&](const gpu::Tile& tile) {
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
    if (side == 0) {
      claims.take_next(problem, shared);
    }
  });
}

}  // namespace seqweave::kernels::sm90
