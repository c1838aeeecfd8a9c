#pragma once

#include <cstdint>

#include "kernels/gpu/tile.hpp"

// Small device helpers. Matrix fragments have the layout that mma.sync and wgmma share: a warp
// holds 16 rows, and entry 4 * group + 2 * half + column of a lane is at row lane / 4 + 8 * half
// and column 8 * group + 2 * (lane % 4) + column. The four lanes of a row are a quad.

namespace seqweave::kernels::gpu {

constexpr unsigned kAllLanes = 0xffffffffU;
constexpr int kElementBytes = 2;

__device__ __forceinline__ int lane_index() { return static_cast<int>(threadIdx.x % kWarpLanes); }

/// Lane 0's value, in a form that the compiler knows to be the same across the warp.
__device__ __forceinline__ int uniform(int value) { return __shfl_sync(kAllLanes, value, 0); }

__device__ __forceinline__ std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

__device__ __forceinline__ float fast_exp2(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

/// Rounds two floats to adjacent elements.
template <ElementType kType>
__device__ __forceinline__ std::uint32_t pack(float first, float second) {
  std::uint32_t pair;
  if constexpr (kType == ElementType::BFloat16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  } else {
    static_assert(kType == ElementType::Float16);
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  }
  return pair;
}

/// Turns an accumulator into the left operands of products of depth 16.
template <ElementType kType, int kDepths>
__device__ __forceinline__ void pack_operands(const float (&values)[8 * kDepths],
                                              std::uint32_t (&operands)[kDepths][4]) {
#pragma unroll
  for (int pair = 0; pair < 4 * kDepths; ++pair) {
    operands[pair / 4][pair % 4] = pack<kType>(values[2 * pair], values[2 * pair + 1]);
  }
}

/// The index of this block's next tile, or one past the end of the table. Block i starts with
/// tile i of the first `starting`, and one thread calls this once after each tile. That makes as
/// many calls as tiles, so the counter wraps to 0 for the next launch.
__device__ __forceinline__ int claim_tile(const Problem& problem, unsigned starting) {
  return static_cast<int>(starting + atomicInc(problem.tiles_claimed, problem.tile_count - 1));
}

}  // namespace seqweave::kernels::gpu
