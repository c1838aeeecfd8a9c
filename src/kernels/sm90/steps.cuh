#pragma once

#include "kernels/sm90/layout.cuh"

// Where a consumer finds its steps, and when it may start them.
//
// Each side of a block loads its tile's steps into its own rings. The steps that a pair of tiles
// share come first, and the sides load those alternately, so that all the rings stay in use.

namespace seqweave::kernels::sm90 {

/// Those that the sides of one block share.
template <Shape kShape>
__device__ __forceinline__ int shared_steps(const gpu::Tile& tile) {
  return kShape.sides > 1 ? gpu::uniform(tile.shared_steps) : 0;
}

/// The side that loads a step of `side`'s tile.
__device__ __forceinline__ int loading_side(int step, int shared_steps, int side) {
  return step < shared_steps ? step & 1 : side;
}

/// Where a step's keys, or its values, are.
template <int kSlots>
struct StepPlace {
  int side = 0;
  RingPosition<kSlots> at;
  int releases = 1;  ///< How many a warp owes when it has finished with them.
};

/// A consumer's way through its tiles. A tile's steps are numbered from 0.
template <Shape kShape>
class Steps {
 public:
  __device__ __forceinline__ Steps(int side, int consumer)
      : side_(side), seat_(side * kShape.consumers + consumer) {
    signal_next(!kPaired && seat_ == kSeats - 1);
  }

  __device__ __forceinline__ void begin_tile(const gpu::Tile& tile) {
    if constexpr (kPaired) {
      const gpu::Tile& partner = (&tile)[1 - 2 * side_];
      shared_ = shared_steps<kShape>(tile);
      own_loads_.begin_tile(gpu::uniform(tile.steps) - borrowed());
      other_loads_.begin_tile(gpu::uniform(partner.steps) - (shared_ - borrowed()));
      find(keys_, 0);
      find(values_, 0);
      signal_next(seat_ == 1 && shared_ > 0);
    }
  }

  /// The first that have not been released.
  __device__ __forceinline__ const auto& keys() const { return keys_; }
  __device__ __forceinline__ const auto& values() const { return values_; }

  __device__ __forceinline__ void release_keys(Shared<kShape>& shared, int step) {
    release(shared.sides[keys_.side].key_ring, keys_, step);
  }

  __device__ __forceinline__ void release_values(Shared<kShape>& shared, int step) {
    release(shared.sides[values_.side].value_ring, values_, step);
  }

  /// Waits for the step's keys and for the consumer's turn.
  __device__ __forceinline__ void await_step(Shared<kShape>& shared, int step) const {
    // Until the other side has left its previous tile, its rings may be laps behind, which their
    // parity would not show. Its passing the turn says that it has.
    await_turn(kPaired && step < shared_);
    shared.sides[keys_.side].key_ring.wait_filled(keys_.at);
    await_turn(!kPaired);
  }

  __device__ __forceinline__ void pass_turn(int step) const {
    signal_next(!kPaired || step + seat_ < shared_);
  }

 private:
  static constexpr bool kPaired = kShape.sides > 1;
  static constexpr int kSeats = kShape.sides * kShape.consumers;
  static_assert(!kPaired || kSeats == 2);

  /// How many steps a side loads.
  struct Loads {
    std::uint32_t before_tile = 0;
    int for_tile = 0;

    __device__ __forceinline__ void begin_tile(int loads) {
      before_tile += for_tile;
      for_tile = loads;
    }
  };

  /// The steps of this tile that the other side loads.
  __device__ __forceinline__ int borrowed() const { return (shared_ + side_) >> 1; }

  template <int kSlots>
  __device__ __forceinline__ void find(StepPlace<kSlots>& place, int step) const {
    const bool shared = step < shared_;
    place.side = loading_side(step, shared_, side_);
    place.at = RingPosition<kSlots>::after(
        (place.side == side_ ? own_loads_.before_tile : other_loads_.before_tile) +
        (shared ? step >> 1 : step - borrowed()));
    place.releases = shared ? 1 : 2;
  }

  template <int kSlots>
  __device__ __forceinline__ void release(Ring<kSlots>& ring, StepPlace<kSlots>& place,
                                          int step) const {
    if constexpr (kPaired) {
      ring.released[place.at.slot].arrive_as_warp(place.releases);
      find(place, step + 1);
    } else {
      ring.release(place.at);
    }
  }

  // Consumers that read the same steps use the tensor cores in turn, so that one's softmax meets
  // another's products. Each awaits and passes once a step, so these barriers wait only for warps
  // whose own waits are bounded. Barrier 0 is that of __syncthreads.
  __device__ __forceinline__ void await_turn(bool wanted) const {
    if (kSeats > 1 && wanted) {
      asm volatile("bar.sync %0, %1;" ::"r"(1 + seat_), "n"(2 * kGroupThreads) : "memory");
    }
  }

  __device__ __forceinline__ void signal_next(bool wanted) const {
    if (kSeats > 1 && wanted) {
      const int next = seat_ == kSeats - 1 ? 0 : seat_ + 1;
      asm volatile("bar.arrive %0, %1;" ::"r"(1 + next), "n"(2 * kGroupThreads) : "memory");
    }
  }

  int side_;
  int seat_;  ///< Among the block's consumers.
  StepPlace<kShape.key_slots> keys_;
  StepPlace<kShape.value_slots> values_;
  // Only for pairs.
  int shared_ = 0;
  Loads own_loads_;
  Loads other_loads_;
};

}  // namespace seqweave::kernels::sm90
