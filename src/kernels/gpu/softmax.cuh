#pragma once

#include <limits>

#include "kernels/gpu/key_cursor.cuh"

namespace seqweave::kernels::gpu {

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

/// Replaces the scores of keys that do not count, which may be NaN, by -inf.
template <int kPieces>
__device__ __forceinline__ void mask_scores(float (&scores)[kPieces * kPieceRows / 2],
                                            const RowMask (&masks)[kPieces]) {
  constexpr int kEntries = kPieceRows / 2;
#pragma unroll
  for (int piece = 0; piece < kPieces; ++piece) {
    const RowMask own = masks[piece] >> (2 * (lane_index() % 4));
#pragma unroll
    for (int entry = 0; entry < kEntries; ++entry) {
      float& score = scores[piece * kEntries + entry];
      score = (own >> (8 * (entry / 4) + entry % 2) & 1) != 0 ? score : kMinusInfinity;
    }
  }
}

/// The online softmax of a fragment's rows, two for each lane. A whole warp uses it together.
///
/// Weights are relative to a reference score: the row's maximum as of its last update. An update
/// happens only when a weight would pass 2^kHeadroomLog2, so most steps need no shuffles and do
/// not rescale the output.
class Softmax {
 public:
  /// Turns one step's scores into weights. `rescale` must follow before they are applied.
  template <int kEntries>
  __device__ __forceinline__ void weigh(float (&scores)[kEntries], float scale_log2) {
    float bias[2] = {-reference_[0] * scale_log2, -reference_[1] * scale_log2};
    moved_ = false;
    if (may_pass_limit(scores)) [[unlikely]] {
      moved_ = move_reference(scores, scale_log2);
      bias[0] = moved_ ? 0.0F : bias[0];
      bias[1] = moved_ ? 0.0F : bias[1];
    }
#pragma unroll
    for (int entry = 0; entry < kEntries; ++entry) {
      scores[entry] = fast_exp2(fmaf(scores[entry], scale_log2, bias[half_of(entry)]));
      sum_[half_of(entry)] += scores[entry];
    }
  }

  /// Brings the weighted values of earlier steps to the reference of the last `weigh`.
  template <int kEntries>
  __device__ __forceinline__ void rescale(float (&output)[kEntries]) const {
    if (moved_) [[unlikely]] {
#pragma unroll
      for (int entry = 0; entry < kEntries; ++entry) {
        output[entry] *= correction_[half_of(entry)];
      }
    }
  }

  /// What `absorb` needs to know of this lane.
  __device__ __forceinline__ float4 summary() const {
    return {reference_[0], reference_[1], sum_[0], sum_[1]};
  }

  /// Adds the keys of another softmax of the same rows. Returns the factors for its output, one for
  /// each half; `rescale` must follow for this one's. No `weigh` may follow.
  __device__ __forceinline__ float2 absorb(float4 summary, float scale_log2) {
    const float references[2] = {summary.x, summary.y};
    const float sums[2] = {summary.z, summary.w};
    float factors[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float subtracted =
          raise_reference(half, fmaxf(reference_[half], references[half]), scale_log2);
      factors[half] = fast_exp2((references[half] - subtracted) * scale_log2);
      sum_[half] += sums[half] * factors[half];
    }
    moved_ = true;
    return {factors[0], factors[1]};
  }

  __device__ __forceinline__ float reference(int half) const { return reference_[half]; }

  /// The sum of the row's weights: 0 exactly if no key counted.
  __device__ __forceinline__ float total(int half) const {
    const float pair = sum_[half] + __shfl_xor_sync(kAllLanes, sum_[half], 1);
    return pair + __shfl_xor_sync(kAllLanes, pair, 2);
  }

 private:
  /// Weights must fit float16.
  static constexpr float kHeadroomLog2 = 8;
  /// Rounding reference * scale costs 2^-24 of it. Above this, every step subtracts exactly.
  static constexpr float kLargestFoldedLog2 = 1024;

  static constexpr __device__ int half_of(int entry) { return entry / 2 % 2; }

  /// Never wrongly false. Against a positive limit floats compare as integers do, and Hopper takes
  /// the maximum of three integers in one instruction.
  template <int kEntries>
  __device__ __forceinline__ bool may_pass_limit(const float (&scores)[kEntries]) const {
    bool passes = false;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      int largest[2] = {0, 0};
#pragma unroll
      for (int group = 0; group < kEntries / 4; ++group) {
        largest[group % 2] =
            max(max(largest[group % 2], __float_as_int(scores[4 * group + 2 * half])),
                __float_as_int(scores[4 * group + 2 * half + 1]));
      }
      passes |= max(largest[0], largest[1]) >= __float_as_int(limit_[half]);
    }
    return __any_sync(kAllLanes, passes) != 0;
  }

  /// Returns what to subtract from scores: the new reference, or 0 while no key has counted.
  __device__ __forceinline__ float raise_reference(int half, float top, float scale_log2) {
    const float subtracted = top == kMinusInfinity ? 0.0F : top;
    correction_[half] = fast_exp2((reference_[half] - subtracted) * scale_log2);
    sum_[half] *= correction_[half];
    reference_[half] = top;
    return subtracted;
  }

  /// If any row needs it, updates the references and subtracts them from the scores.
  template <int kEntries>
  __device__ __forceinline__ bool move_reference(float (&scores)[kEntries], float scale_log2) {
    float largest[2] = {kMinusInfinity, kMinusInfinity};
#pragma unroll
    for (int entry = 0; entry < kEntries; ++entry) {
      largest[half_of(entry)] = fmaxf(largest[half_of(entry)], scores[entry]);
    }
    if (__all_sync(kAllLanes, largest[0] < limit_[0] && largest[1] < limit_[1]) != 0) {
      return false;
    }
    float subtracted[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float top = fmaxf(largest[half], reference_[half]);
      top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 1));
      top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 2));
      subtracted[half] = raise_reference(half, top, scale_log2);
      limit_[half] = fabsf(top * scale_log2) < kLargestFoldedLog2
                         ? top + __fdividef(kHeadroomLog2, scale_log2)
                         : kMinusInfinity;
    }
#pragma unroll
    for (int entry = 0; entry < kEntries; ++entry) {
      scores[entry] -= subtracted[half_of(entry)];
    }
    return true;
  }

  float reference_[2] = {kMinusInfinity, kMinusInfinity};  ///< Unscaled, like the limit.
  float limit_[2] = {kMinusInfinity, kMinusInfinity};      ///< Scores below it need no update.
  float sum_[2] = {0, 0};                                  ///< Over this lane's columns.
  float correction_[2] = {0, 0};
  bool moved_ = false;
};

}  // namespace seqweave::kernels::gpu
