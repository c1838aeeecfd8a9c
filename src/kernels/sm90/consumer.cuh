#pragma once

#include "kernels/gpu/epilogue.cuh"
#include "kernels/sm90/steps.cuh"
#include "kernels/sm90/wgmma.cuh"

namespace seqweave::kernels::sm90 {

/// A warpgroup that computes 64 queries of each of the block's tiles.
template <ElementType kType, Shape kShape>
class Consumer {
 public:
  __device__ __forceinline__ Consumer(const gpu::Problem& problem, Shared<kShape>& shared, int side,
                                      int index)
      : problem_(problem), shared_(shared), side_(side), index_(index), steps_(side, index) {}

  __device__ __forceinline__ void run() {
    shared_.follow_tiles(problem_, side_, [&](const gpu::Tile& tile) {
      Output output{};
      gpu::Softmax softmax;
      steps_.begin_tile(tile);
      attend(gpu::uniform(tile.steps), softmax, output);
      finish(tile, softmax, output);
    });
  }

 private:
  static constexpr int kDepth = 16;
  static constexpr int kKeyDepths = kShape.step_keys() / kDepth;
  static constexpr int kStepBoxBytes = kShape.step_pieces * kBoxBytes;
  static constexpr auto kStepBytes = sizeof(typename Side<kShape>::StepBuffer);
  static constexpr auto kSideBytes = sizeof(Side<kShape>);

  using Scores = float[kShape.step_keys() / 2];
  using Weights = std::uint32_t[kKeyDepths][4];
  using Output = float[kShape.channels / 2];

  /// The softmax of each step runs while the tensor cores apply the weights of the step before.
  __device__ __forceinline__ void attend(int steps, gpu::Softmax& softmax, Output& output) {
    Weights weights;
    shared_.sides[side_].query_rings[index_].wait_filled(query_at_);
    {
      Scores scores;
      start_scores(0, scores);
      steps_.pass_turn(0);
      finish_scores<0>(0, scores, steps == 1);
      softmax.weigh(scores, problem_.scale_log2);
      gpu::pack_operands<kType>(scores, weights);
    }
#pragma unroll 1
    for (int step = 1; step < steps; ++step) {
      Scores scores;
      start_scores(step, scores);
      start_output(weights, output);
      steps_.pass_turn(step);
      finish_scores<1>(step, scores, step == steps - 1);
      softmax.weigh(scores, problem_.scale_log2);
      pin(scores);
      // This wait is already over. It ends the basic block, in which ptxas would otherwise move the
      // wait for the product ahead of the exponentials.
      await_values();
      finish_output(step - 1, output);
      softmax.rescale(output);
      gpu::pack_operands<kType>(scores, weights);
    }
    start_output(weights, output);
    finish_output(steps - 1, output);
  }

  /// The queries stay in shared memory. Registers are no faster, and ptxas 13.0 has been seen to
  /// overwrite a wgmma operand that is kept in them across iterations.
  __device__ __forceinline__ void start_scores(int step, Scores& scores) {
    const auto& place = steps_.keys();
    const Descriptor queries =
        Descriptor::at(shared_.sides[0].queries, kBoxBytes)
            .plus(side_ * kSideBytes + index_ * sizeof(shared_.sides[0].queries[0]));
    const Descriptor keys = Descriptor::at(shared_.sides[0].keys, kStepBoxBytes)
                                .plus(place.side * kSideBytes + place.at.slot * kStepBytes);
    steps_.await_step(shared_, step);
    begin_products();
    multiply<kType, false>(scores, queries, keys);
#pragma unroll
    for (int channel = kDepth; channel < kShape.channels; channel += kDepth) {
      const int box = channel / kBoxChannels;
      const int within_box = channel % kBoxChannels * gpu::kElementBytes;
      multiply<kType, true>(scores, queries.plus(box * kBoxBytes + within_box),
                            keys.plus(box * kStepBoxBytes + within_box));
    }
    commit_products();
  }

  /// `kPending` products were started after the scores.
  template <int kPending>
  __device__ __forceinline__ void finish_scores(int step, Scores& scores, bool last) {
    const auto& masks = shared_.sides[steps_.keys().side].masks[steps_.keys().at.slot];
    const bool whole = gpu::all_full(masks);
    wait_products<kPending>();
    pin(scores);
    if (!whole) [[unlikely]] {
      gpu::mask_scores(scores, masks);
      __syncwarp();
    }
    steps_.release_keys(shared_, step);
    if (last) {
      shared_.sides[side_].query_rings[index_].release(query_at_);
    }
  }

  __device__ __forceinline__ void await_values() const {
    shared_.sides[steps_.values().side].value_ring.wait_filled(steps_.values().at);
  }

  __device__ __forceinline__ void start_output(Weights& weights, Output& output) {
    const auto& place = steps_.values();
    const Descriptor values = Descriptor::at(shared_.sides[0].values, kStepBoxBytes)
                                  .plus(place.side * kSideBytes + place.at.slot * kStepBytes);
    await_values();
    pin(weights);
    pin(output);
    begin_products();
#pragma unroll
    for (int depth = 0; depth < kKeyDepths; ++depth) {
      multiply_add<kType>(output, weights[depth], values.plus(depth * kDepth * kBoxRowBytes));
    }
    commit_products();
  }

  __device__ __forceinline__ void finish_output(int step, Output& output) {
    wait_products<0>();
    pin(output);
    steps_.release_values(shared_, step);
  }

  __device__ __forceinline__ void finish(const gpu::Tile& tile, gpu::Softmax& softmax,
                                         Output& output) const {
    const int fragment =
        index_ * kGroupWarps + static_cast<int>(threadIdx.x / gpu::kWarpLanes % kGroupWarps);
    const int padding = kGroupRows - group_rows(tile.queries, index_);
    gpu::finish_fragment<kType, kShape.consumers * kGroupWarps>(
        problem_, tile, fragment, fragment * gpu::kFragmentRows - padding, index_ * kGroupRows,
        softmax, output);
  }

  const gpu::Problem& problem_;
  Shared<kShape>& shared_;
  int side_;
  int index_;
  Steps<kShape> steps_;
  RingPosition<1> query_at_;
};

}  // namespace seqweave::kernels::sm90
