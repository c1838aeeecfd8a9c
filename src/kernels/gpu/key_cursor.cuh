#pragma once

#include "kernels/gpu/warp.cuh"

namespace seqweave::kernels::gpu {

/// Bit i is set if row i of a piece counts.
using RowMask = std::uint64_t;
constexpr RowMask kFullPiece = ~RowMask{0};
static_assert(sizeof(RowMask) * 8 == kPieceRows && kPieceRows == 2 * kWarpLanes);

__device__ __forceinline__ RowMask first_rows(int count) {
  return count >= kPieceRows ? kFullPiece : (RowMask{1} << count) - 1;
}

/// A whole warp calls it, with the same masks.
template <int kPieces>
__device__ __forceinline__ bool all_full(const RowMask (&masks)[kPieces]) {
  RowMask common = kFullPiece;
#pragma unroll
  for (const RowMask mask : masks) {
    common &= mask;
  }
  return __all_sync(kAllLanes, common == kFullPiece) != 0;
}

enum class Operand : std::uint8_t { Key, Value };

struct Piece {
  int set;
  int row;
  RowMask mask;  ///< Empty past the end of the list.

  /// The rows up to the last that counts.
  __device__ int rows() const { return kPieceRows - __clzll(static_cast<long long>(mask)); }
  /// Whether some of `rows()` do not count.
  __device__ bool has_holes() const { return (mask & (mask + 1)) != 0; }
};

/// Walks a tile's key list piece by piece. A whole warp uses it together: each lane holds one of
/// the next 32 runs, so the table costs one memory latency for that many.
class KeyCursor {
 public:
  __device__ __forceinline__ KeyCursor(const Problem& problem, const Tile& tile, Operand operand)
      : next_run_(tile.queries.keys_begin), end_run_(tile.queries.keys_end) {
    fetch_runs(problem, operand);
    skip(tile.skipped_rows);
  }

  /// `operand` is that of the constructor; keeping it would cost a register.
  __device__ __forceinline__ Piece next(const Problem& problem, Operand operand) {
    if (holder_ == kWarpLanes) {
      fetch_runs(problem, operand);
    }
    const int rows = __shfl_sync(kAllLanes, rows_, holder_);
    const int valid_index = __shfl_sync(kAllLanes, valid_index_, holder_);
    Piece piece{__shfl_sync(kAllLanes, set_, holder_), __shfl_sync(kAllLanes, row_, holder_),
                first_rows(rows)};
    if (valid_index != kNone) {
      const std::uint8_t* flags = problem.valid + valid_index;
      const int lane = lane_index();
      const bool low = lane < rows && flags[lane] != 0;
      const bool high = lane + kWarpLanes < rows && flags[lane + kWarpLanes] != 0;
      piece.mask = __ballot_sync(kAllLanes, low) | RowMask{__ballot_sync(kAllLanes, high)}
                                                       << kWarpLanes;
    }
    leave_piece(rows);
    return piece;
  }

  /// Moves on as `next` does, without reading flags.
  __device__ __forceinline__ void pass(const Problem& problem, Operand operand) {
    if (holder_ == kWarpLanes) {
      fetch_runs(problem, operand);
    }
    leave_piece(__shfl_sync(kAllLanes, rows_, holder_));
  }

 private:
  __device__ __forceinline__ void leave_piece(int run_rows) {
    skip(kPieceRows);
    holder_ += run_rows <= kPieceRows ? 1 : 0;
  }

  __device__ __forceinline__ void skip(int rows) {
    // Selects, because a branch on the lane would make ptxas treat the caller's loop as divergent.
    const int taken = lane_index() == holder_ ? rows : 0;
    row_ += taken;
    rows_ -= taken;
    valid_index_ += valid_index_ == kNone ? 0 : taken;
  }

  __device__ __forceinline__ void fetch_runs(const Problem& problem, Operand operand) {
    const int index = next_run_ + lane_index();
    const KeyRun run = index < end_run_ ? problem.keys[index] : KeyRun{};
    set_ = run.set;
    row_ = operand == Operand::Key ? run.key_row : run.value_row;
    rows_ = run.rows;
    valid_index_ = run.valid_index;
    next_run_ += kWarpLanes;
    holder_ = 0;
  }

  int next_run_;
  int end_run_;
  int holder_ = 0;  ///< The lane that holds the current run.
  // What is left of this lane's run.
  int set_ = 0;
  int row_ = 0;
  int rows_ = 0;
  int valid_index_ = kNone;
};

}  // namespace seqweave::kernels::gpu
