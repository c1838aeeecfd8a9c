#pragma once

#include "kernels/gpu/key_cursor.cuh"
#include "kernels/sm90/cluster.cuh"
#include "kernels/sm90/kernel.hpp"

// The shape of a thread block and its shared memory.

namespace seqweave::kernels::sm90 {

constexpr int kGroupWarps = 4;
constexpr int kGroupThreads = kGroupWarps * gpu::kWarpLanes;
constexpr int kGroupRows = kGroupWarps * gpu::kFragmentRows;
constexpr int kBoxRowBytes = kBoxChannels * gpu::kElementBytes;
constexpr int kBoxBytes = gpu::kPieceRows * kBoxRowBytes;
static_assert(kGroupRows == gpu::kPieceRows, "queries and keys share one box shape");

/// How many of a tile's queries a consumer has. They are the last rows of its products.
__device__ __forceinline__ int group_rows(const QueryRun& queries, int consumer) {
  return max(0, min(queries.rows - consumer * kGroupRows, kGroupRows));
}

/// What is loaded into the rows that a short piece of keys or values leaves free.
enum class Padding : std::uint8_t {
  Zeros,
  /// Those before it in the tensor, as far as there are any. TMA loads rows faster than it fills
  /// zeros, but the producer must then clear the values.
  EarlierRows,
};

/// A block has a side for each tile that it takes at a time. A side is one producer warpgroup and
/// `consumers` warpgroups of 64 queries each.
struct Shape {
  int channels;
  int consumers;
  int sides = 1;
  bool clusters = false;  ///< Whether it can also be launched in clusters of two blocks.
  int step_pieces = 2;
  int key_slots = 3;  ///< Steps that the ring of keys holds.
  int value_slots = 3;
  int blocks_per_processor = 1;
  int producer_registers = 40;
  Padding padding = Padding::Zeros;
  /// Whether values are cleaned by a warp of their own, and not by the one that loads them.
  bool cleaning_warp = false;

  constexpr int side_warps() const { return (consumers + 1) * kGroupWarps; }
  constexpr int threads() const { return sides * side_warps() * gpu::kWarpLanes; }
  constexpr int step_keys() const { return step_pieces * gpu::kPieceRows; }
  constexpr int boxes_across() const { return channels / kBoxChannels; }
  /// All that the producer leaves of the registers that the block started with.
  constexpr int consumer_registers() const {
    const int at_launch = 65536 / (threads() * blocks_per_processor) / 8 * 8;
    return (at_launch * (consumers + 1) - producer_registers) / consumers / 8 * 8;
  }
};

/// Rows of 64 channels as TMA's 128-byte swizzle leaves them: 16-byte chunk i of row r is at
/// position i ^ (r % 8). Further channels follow as further boxes.
template <int kBoxesAcross, int kPieces>
struct alignas(1024) Buffer {
  std::byte boxes[kBoxesAcross][kPieces][kBoxBytes];
};

/// The buffers that one producer warpgroup fills.
template <Shape kShape>
struct Side {
  using QueryBuffer = Buffer<kShape.boxes_across(), 1>;
  using StepBuffer = Buffer<kShape.boxes_across(), kShape.step_pieces>;

  QueryBuffer queries[kShape.consumers];
  StepBuffer keys[kShape.key_slots];
  StepBuffer values[kShape.value_slots];
  alignas(16) gpu::RowMask masks[kShape.key_slots][kShape.step_pieces];  ///< With the keys.

  Ring<1> query_rings[kShape.consumers];
  // These await the consumers of all sides. One that reads a step alone releases it for both.
  Ring<kShape.key_slots> key_ring;
  Ring<kShape.value_slots> value_ring;
  Barrier unclean_values[kShape.value_slots];  ///< Receive those that must be cleaned first.

  __device__ void initialise() {
    constexpr int kConsumerWarps = kShape.sides * kShape.consumers * kGroupWarps;
    for (Ring<1>& ring : query_rings) {
      ring.initialise(kGroupWarps);
    }
    key_ring.initialise(kConsumerWarps);
    value_ring.initialise(kConsumerWarps);
    for (Barrier& barrier : unclean_values) {
      barrier.initialise(1);
    }
  }
};

template <Shape kShape>
struct Shared {
  static constexpr int kTileSlots = 2;

  Side<kShape> sides[kShape.sides];
  int tile_indices[kTileSlots];  ///< Of the first side. kNone ends the launch.
  Ring<kTileSlots> tile_ring;
  /// A phase ends when all the keys of the block's tiles are on their way.
  Barrier keys_requested;
  Meeting tile_meeting;
  Meeting key_meeting;
  Meeting value_meeting;

  /// `producer_warps` of each side follow the tiles, as its consumers do.
  __device__ void initialise(int producer_warps) {
    for (Side<kShape>& side : sides) {
      side.initialise();
    }
    tile_ring.initialise(kShape.sides * (kShape.consumers * kGroupWarps + producer_warps));
    keys_requested.initialise(kShape.sides);
    tile_meeting.initialise();
    key_meeting.initialise();
    value_meeting.initialise();
    fence_async_proxy();
  }

  /// Calls `visit` with each of a side's tiles. A whole warp calls it.
  template <class Visit>
  __device__ __forceinline__ void follow_tiles(const gpu::Problem& problem, int side, Visit visit) {
    RingPosition<kTileSlots> at;
    while (true) {
      tile_ring.wait_filled(at);
      const int index = gpu::uniform(tile_indices[at.slot]);
      tile_ring.release(at);
      if (index == kNone) {
        return;
      }
      visit(problem.tiles[index + side]);
      // Unless it sees the warp converge here, ptxas keeps ring positions and descriptors out of
      // uniform registers.
      __syncwarp();
    }
  }
};

}  // namespace seqweave::kernels::sm90
