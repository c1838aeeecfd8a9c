#pragma once

#include <array>
#include <cstdint>

#include "kernels/attention.hpp"

// The tables and arguments that every GPU attention kernel reads.

namespace seqweave::kernels::gpu {

constexpr int kWarpLanes = 32;

/// Key runs are cut into pieces of at most this many rows. One step of a kernel takes a fixed
/// number of pieces, which may come from different runs and sets.
constexpr int kPieceRows = 64;

/// The queries that one thread block computes at a time.
struct Tile {
  QueryRun queries;
  std::int32_t steps = 0;  ///< At least 1: without keys, a tile takes one step of empty pieces.
};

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
  int tile_count = 0;
  int head_dim = 0;
  float scale = 0;
  float scale_log2 = 0;  ///< `scale` times log2(e).
  float* states = nullptr;
  const std::uint8_t* valid = nullptr;
  std::array<StridedRows, kTensorSets> outputs;
  std::array<StridedRows, kTensorSets> lses;
};

}  // namespace seqweave::kernels::gpu
