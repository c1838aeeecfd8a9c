#pragma once

#include "kernels/gpu/softmax.cuh"

namespace seqweave::kernels::gpu {

/// Leaves this warp's result for fragment `fragment`, of a tile's `kFragments`, in the part's slot.
/// The last warp to do so for a fragment gets true, with the result over all parts. It joins them
/// in their own order, so the bits do not depend on which was last. No warp waits for another.
template <int kFragments, int kEntries>
__device__ __forceinline__ bool join_parts(const Problem& problem, const Part part, int fragment,
                                           Softmax& softmax, float (&output)[kEntries]) {
  constexpr int kGroups = kEntries / 4;
  constexpr int kVectors = partial_floats(2 * kEntries) / 4;
  static_assert(kVectors == (kGroups + 1) * kWarpLanes);
  const auto slot = [&](int index) {
    return reinterpret_cast<float4*>(problem.partials) +
           ((part.first_slot + index) * kFragments + fragment) * kVectors + lane_index();
  };

  float4* const own = slot(part.index);
#pragma unroll
  for (int group = 0; group < kGroups; ++group) {
    const float* const entries = &output[4 * group];
    __stcg(own + group * kWarpLanes, {entries[0], entries[1], entries[2], entries[3]});
  }
  __stcg(own + kGroups * kWarpLanes, softmax.summary());
  __threadfence();
  __syncwarp();
  int earlier = 0;
  if (lane_index() == 0) {
    earlier = static_cast<int>(
        atomicInc(problem.arrivals + part.first_slot * kFragments + fragment, part.count - 1));
    __threadfence();
  }
  __syncwarp();
  if (uniform(earlier) != part.count - 1) {
    return false;
  }

  softmax = Softmax();
#pragma unroll
  for (float& entry : output) {
    entry = 0;
  }
#pragma unroll 1
  for (int index = 0; index < uniform(part.count); ++index) {
    const float4* const other = slot(index);
    const float2 weight = softmax.absorb(__ldcg(other + kGroups * kWarpLanes), problem.scale_log2);
    softmax.rescale(output);
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const float4 entries = __ldcg(other + group * kWarpLanes);
      output[4 * group] += entries.x * weight.x;
      output[4 * group + 1] += entries.y * weight.x;
      output[4 * group + 2] += entries.z * weight.y;
      output[4 * group + 3] += entries.w * weight.y;
    }
  }
  return true;
}

}  // namespace seqweave::kernels::gpu
