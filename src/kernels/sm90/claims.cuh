#pragma once

#include "kernels/sm90/layout.cuh"

namespace seqweave::kernels::sm90 {

/// Hands the block its tiles. A whole warp uses it. In a cluster, the first block claims for both.
template <Shape kShape>
class Claims {
 public:
  __device__ __forceinline__ void take_first(const gpu::Problem& problem, Shared<kShape>& shared) {
    announce(problem, shared, static_cast<int>(__clusterIdx().x));
  }

  __device__ __forceinline__ void take_next(const gpu::Problem& problem, Shared<kShape>& shared) {
    // Claiming no sooner leaves the next tile to a block that is free first, if there is one.
    shared.keys_requested.wait(requested_parity_);
    requested_parity_ ^= 1;
    int claim = 0;
    if (gpu::lane_index() == 0 && rank() == 0) {
      claim = gpu::claim_tile(problem, __clusterGridDimInClusters().x);
    }
    claim = gpu::uniform(claim);
    if (blocks() > 1) {
      const int other = shared.tile_meeting.trade(meeting_at_, claim);
      claim = rank() == 0 ? claim : other;
    }
    announce(problem, shared, claim);
  }

 private:
  static __device__ __forceinline__ int blocks() { return kShape.clusters ? cluster_blocks() : 1; }
  static __device__ __forceinline__ int rank() { return kShape.clusters ? cluster_rank() : 0; }

  __device__ __forceinline__ void announce(const gpu::Problem& problem, Shared<kShape>& shared,
                                           int claim) {
    const int index = claim < problem.tile_count ? claim * kShape.sides * blocks() + rank() : kNone;
    shared.tile_ring.wait_released(at_);
    if (gpu::lane_index() == 0) {
      shared.tile_indices[at_.slot] = index;
    }
    __syncwarp();
    shared.tile_ring.filled[at_.slot].arrive_as_warp();
    at_.advance();
  }

  RingPosition<Shared<kShape>::kTileSlots> at_;
  Meeting::Position meeting_at_;
  std::uint32_t requested_parity_ = 0;
};

}  // namespace seqweave::kernels::sm90
