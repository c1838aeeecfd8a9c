#pragma once

#include <array>
#include <cstdint>

#include "kernels/attention.hpp"

// The tables and arguments that every GPU attention kernel reads.

namespace seqweave::kernels::gpu {

constexpr int kWarpLanes = 32;

/// The queries of one warp's product.
constexpr int kFragmentRows = 16;

/// Key runs are cut into pieces of at most this many rows. One step of a kernel takes a fixed
/// number of pieces, which may come from different runs and sets.
constexpr int kPieceRows = 64;

/// Which share of its queries' keys a tile has. Part i leaves its result in slot `first_slot + i`.
struct Part {
  std::int32_t index = 0;
  std::int32_t count = 1;  ///< 1 if the tile is whole, and needs no slot.
  std::int32_t first_slot = 0;
};

/// What one thread block computes at a time. Tiles 2i and 2i + 1 may be a pair, for one block or
/// for a cluster of two. A tile that only fills a pair has no queries.
struct Tile {
  QueryRun queries;
  std::int32_t skipped_rows = 0;  ///< Of its first key run.
  std::int32_t steps = 0;  ///< At least 1: without keys, a tile takes one step of empty pieces.
  std::int32_t shared_steps = 0;  ///< The first ones, which are the same in both tiles of a pair.
  Part part;
};

/// How long a block takes for the steps of a tile, or of the longer in a pair, in units of what it
/// takes for a piece of keys. A step that it loads for two tiles saves about an eighth.
constexpr std::int64_t time_of_steps(std::int64_t steps, std::int64_t shared_steps,
                                     int step_pieces) {
  return (8 * steps - shared_steps) * step_pieces / 8;
}

/// What a fragment takes in a slot: its output, and each lane's softmax.
constexpr int partial_floats(int channels) { return kFragmentRows * channels + 4 * kWarpLanes; }

/// A tensor as a kernel addresses it. An axis of extent 1 has stride 0.
struct StridedRows {
  std::byte* data = nullptr;
  std::int64_t batch_bytes = 0;
  std::int64_t token_bytes = 0;
  std::int64_t head_bytes = 0;

  constexpr std::byte* row(int batch, std::int64_t token, int head) const {
    return data + batch * batch_bytes + token * token_bytes + head * head_bytes;
  }
};

struct Problem {
  const Tile* tiles = nullptr;  ///< In the order in which they should start.
  const KeyRun* keys = nullptr;
  std::uint32_t* tiles_claimed = nullptr;  ///< 0 before and after a launch.
  float* partials = nullptr;               ///< The slots.
  /// For each fragment of a first slot, the parts that are done. 0 before and after a launch.
  std::uint32_t* arrivals = nullptr;
  int tile_count = 0;  ///< A pair counts as one.
  int head_dim = 0;
  float scale = 0;
  float scale_log2 = 0;  ///< `scale` times log2(e).
  float* states = nullptr;
  const std::uint8_t* valid = nullptr;
  bool flagged = false;  ///< Whether any key run has flags in `valid`.
  std::array<StridedRows, kTensorSets> outputs;
  std::array<StridedRows, kTensorSets> lses;
};

}  // namespace seqweave::kernels::gpu
