#pragma once

#include "kernels/sm90/barrier.cuh"

// Two blocks as a cluster. They take a pair of tiles with equally many steps, so their rings keep
// the same positions. If the tiles share their steps, each block loads half of each into both.

namespace seqweave::kernels::sm90 {

__device__ __forceinline__ int cluster_blocks() {
  return static_cast<int>(__clusterSizeInBlocks());
}

__device__ __forceinline__ int cluster_rank() {
  return static_cast<int>(__clusterRelativeBlockRank());
}

/// Every thread calls it once the block's barriers exist, and then the other block's do too. That
/// block started together with this one.
__device__ __forceinline__ void await_other_block() {
  asm volatile(
      "fence.mbarrier_init.release.cluster;\n"
      "barrier.cluster.arrive.relaxed.aligned;\n"
      "barrier.cluster.wait.aligned;" ::
          : "memory");
}

/// The other block's counterpart of an address in this block's shared memory.
__device__ __forceinline__ std::uint32_t in_other_block(std::uint32_t address) {
  std::uint32_t other;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(other) : "r"(address), "r"(cluster_rank() ^ 1));
  return other;
}

/// Where a warp meets its counterpart in the other block. Both await every meeting, so neither
/// block ends while the other may still reach into it.
class Meeting {
 public:
  /// One warp may arrive again before the other has seen it arrive, hence the second slot.
  using Position = RingPosition<2>;

  __device__ void initialise() {
    for (Barrier& barrier : arrived_) {
      barrier.initialise(1);
    }
  }

  __device__ __forceinline__ void meet(Position& at) {
    if (elect_lane()) {
      asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(
                       in_other_block(arrived_[at.slot].address()))
                   : "memory");
    }
    leave(at);
  }

  /// Meets, and returns the other warp's `word`.
  __device__ __forceinline__ int trade(Position& at, int word) {
    const int* const received = &words_[at.slot];
    __syncwarp();
    if (elect_lane()) {
      asm volatile(
          "mbarrier.arrive.expect_tx.shared::cluster.b64 _, [%0], 4;\n"
          "st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%1], %2, [%0];" ::"r"(
              in_other_block(arrived_[at.slot].address())),
          "r"(in_other_block(gpu::shared_address(received))), "r"(word)
          : "memory");
    }
    leave(at);
    return gpu::uniform(*received);
  }

 private:
  __device__ __forceinline__ void leave(Position& at) {
    arrived_[at.slot].wait(at.parity);
    at.advance();
  }

  Barrier arrived_[2];
  int words_[2];
};

}  // namespace seqweave::kernels::sm90
