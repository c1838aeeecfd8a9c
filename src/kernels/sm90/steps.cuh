#pragma once

#include "kernels/sm90/layout.cuh"

// Where a consumer finds its steps, and when it may start them.
//
// Each side of a block loads its tile's steps into its own rings. The steps that a pair of tiles
// share come first, and the sides load those alternately, so that all the rings stay in use.

namespace seqweave::kernels::sm90 {

template <Shape kShape>
__device__ __forceinline__ int shared_steps(const gpu::Tile& tile) {
  return kShape.sides > 1 ? gpu::uniform(tile.shared_steps) : 0;
}

/// The side that loads a step of `side`'s tile.
__device__ __forceinline__ int loading_side(int step, int shared_steps, int side) {
  return step < shared_steps ? step & 1 : side;
}

struct StepPlace {
  int side;
  std::uint32_t earlier_loads;  ///< Of that side, in the whole launch.
  int releases;                 ///< How many a warp owes when it has finished with the step.
};

/// A consumer's view of the steps of its tiles. A tile's are numbered from 0.
template <Shape kShape>
class Steps {
 public:
  __device__ __forceinline__ Steps(int side, int consumer)
      : side_(side), seat_(side * kShape.consumers + consumer) {
    signal_next(!kPaired && seat_ == kSeats - 1);
  }

  __device__ __forceinline__ void begin_tile(const gpu::Tile& tile) {
    own_loads_ += own_tile_loads_;
    count_ = gpu::uniform(tile.steps);
    shared_ = shared_steps<kShape>(tile);
    own_tile_loads_ = count_ - borrowed();
    if constexpr (kPaired) {
      const gpu::Tile& partner = (&tile)[1 - 2 * side_];
      other_loads_ += other_tile_loads_;
      other_tile_loads_ = gpu::uniform(partner.steps) - (shared_ - borrowed());
      signal_next(seat_ == 1 && shared_ > 0);
    }
  }

  __device__ __forceinline__ int count() const { return count_; }

  __device__ __forceinline__ StepPlace place(int step) const {
    const bool shared = kPaired && step < shared_;
    const int side = kPaired ? loading_side(step, shared_, side_) : 0;
    const std::uint32_t before_tile = side == side_ ? own_loads_ : other_loads_;
    return {side, before_tile + (shared ? step >> 1 : step - borrowed()),
            shared ? 1 : kShape.sides};
  }

  // Consumers that read the same steps use the tensor cores in turn, so that one's softmax meets
  // another's products. Each awaits and passes once a step, so these barriers wait only for warps
  // whose own waits are bounded. Barrier 0 is that of __syncthreads.
  //
  // In a pair, the turn must come before the wait for a step's keys. Until the other side has left
  // its previous tile, its rings may be laps behind, which their parity would not show.
  __device__ __forceinline__ void await_turn(int step) const {
    if (kSeats > 1 && (!kPaired || step < shared_)) {
      asm volatile("bar.sync %0, %1;" ::"r"(1 + seat_), "n"(2 * kGroupThreads) : "memory");
    }
  }

  __device__ __forceinline__ void pass_turn(int step) const {
    signal_next(!kPaired || step + seat_ < shared_);
  }

 private:
  static constexpr bool kPaired = kShape.sides > 1;
  static constexpr int kSeats = kShape.sides * kShape.consumers;
  static_assert(!kPaired || kSeats == 2);

  /// The steps of this tile that the other side loads.
  __device__ __forceinline__ int borrowed() const { return (shared_ + side_) >> 1; }

  __device__ __forceinline__ void signal_next(bool wanted) const {
    if (kSeats > 1 && wanted) {
      const int next = seat_ == kSeats - 1 ? 0 : seat_ + 1;
      asm volatile("bar.arrive %0, %1;" ::"r"(1 + next), "n"(2 * kGroupThreads) : "memory");
    }
  }

  int side_;
  int seat_;  ///< Among the block's consumers.
  int count_ = 0;
  int shared_ = 0;
  // The steps that each side loaded before this tile, and those that it loads for it.
  std::uint32_t own_loads_ = 0;
  std::uint32_t other_loads_ = 0;
  int own_tile_loads_ = 0;
  int other_tile_loads_ = 0;
};

}  // namespace seqweave::kernels::sm90
