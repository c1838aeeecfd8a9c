#pragma once

#include "kernels/gpu/epilogue.cuh"
#include "kernels/sm90/layout.cuh"
#include "kernels/sm90/wgmma.cuh"

namespace seqweave::kernels::sm90 {

/// A warpgroup that computes 64 queries of each of the block's tiles.
template <ElementType kType, Shape kShape>
class Consumer {
 public:
  __device__ __forceinline__ Consumer(const gpu::Problem& problem, Shared<kShape>& shared,
                                      int index)
      : problem_(problem), shared_(shared), index_(index) {}

  __device__ __forceinline__ void run() {
    if (index_ == kShape.consumers - 1) {
      pass_turn();
    }
    shared_.follow_tiles(problem_, [&](const gpu::Tile& tile) {
      Output output{};
      gpu::Softmax softmax;
      attend(gpu::uniform(tile.steps), softmax, output);
      finish(tile, softmax, output);
    });
  }

 private:
  static constexpr int kDepth = 16;
  static constexpr int kKeyDepths = kShape.step_keys() / kDepth;
  static constexpr int kStepBoxBytes = kShape.step_pieces * kBoxBytes;

  using Scores = float[kShape.step_keys() / 2];
  using Weights = std::uint32_t[kKeyDepths][4];
  using Output = float[kShape.channels / 2];

  /// The softmax of each step runs while the tensor cores apply the weights of the step before.
  __device__ __forceinline__ void attend(int steps, gpu::Softmax& softmax, Output& output) {
    Weights weights;
    shared_.query_rings[index_].wait_filled(query_at_);
    {
      Scores scores;
      start_scores(scores);
      pass_turn();
      finish_scores<0>(scores, steps == 1);
      softmax.weigh(scores, problem_.scale_log2);
      gpu::pack_operands<kType>(scores, weights);
    }
#pragma unroll 1
    for (int left = steps - 1; left > 0; --left) {
      Scores scores;
      start_scores(scores);
      start_output(weights, output);
      pass_turn();
      finish_scores<1>(scores, left == 1);
      softmax.weigh(scores, problem_.scale_log2);
      pin(scores);
      // This wait is already over. It ends the basic block, in which ptxas would otherwise move the
      // wait for the product ahead of the exponentials.
      shared_.value_ring.wait_filled(value_at_);
      finish_output(output);
      softmax.rescale(output);
      gpu::pack_operands<kType>(scores, weights);
    }
    start_output(weights, output);
    finish_output(output);
  }

  /// The queries stay in shared memory. Registers are no faster, and ptxas 13.0 has been seen to
  /// overwrite a wgmma operand that is kept in them across iterations.
  __device__ __forceinline__ void start_scores(Scores& scores) {
    const Descriptor queries =
        Descriptor::at(shared_.queries, kBoxBytes).plus(index_ * sizeof(shared_.queries[0]));
    const Descriptor keys =
        Descriptor::at(shared_.keys, kStepBoxBytes).plus(key_at_.slot * sizeof(shared_.keys[0]));
    shared_.key_ring.wait_filled(key_at_);
    await_turn();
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
  __device__ __forceinline__ void finish_scores(Scores& scores, bool last) {
    const bool whole = gpu::all_full(shared_.masks[key_at_.slot]);
    wait_products<kPending>();
    pin(scores);
    if (!whole) [[unlikely]] {
      gpu::mask_scores(scores, shared_.masks[key_at_.slot]);
      __syncwarp();
    }
    shared_.key_ring.release(key_at_);
    if (last) {
      shared_.query_rings[index_].release(query_at_);
    }
  }

  __device__ __forceinline__ void start_output(Weights& weights, Output& output) {
    const Descriptor values = Descriptor::at(shared_.values, kStepBoxBytes)
                                  .plus(value_at_.slot * sizeof(shared_.values[0]));
    shared_.value_ring.wait_filled(value_at_);
    pin(weights);
    pin(output);
    begin_products();
#pragma unroll
    for (int depth = 0; depth < kKeyDepths; ++depth) {
      multiply_add<kType>(output, weights[depth], values.plus(depth * kDepth * kBoxRowBytes));
    }
    commit_products();
  }

  __device__ __forceinline__ void finish_output(Output& output) {
    wait_products<0>();
    pin(output);
    shared_.value_ring.release(value_at_);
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

  // The consumers use the tensor cores in turn, so that one's softmax meets another's products.
  // Each awaits and passes once a step, so these barriers wait only for warps whose own waits are
  // bounded. Barrier 0 is that of __syncthreads.
  __device__ __forceinline__ void await_turn() const {
    if constexpr (kShape.consumers > 1) {
      asm volatile("bar.sync %0, %1;" ::"r"(1 + index_), "n"(2 * kGroupThreads) : "memory");
    }
  }

  __device__ __forceinline__ void pass_turn() const {
    if constexpr (kShape.consumers > 1) {
      const int next = index_ == kShape.consumers - 1 ? 0 : index_ + 1;
      asm volatile("bar.arrive %0, %1;" ::"r"(1 + next), "n"(2 * kGroupThreads) : "memory");
    }
  }

  const gpu::Problem& problem_;
  Shared<kShape>& shared_;
  int index_;
  RingPosition<1> query_at_;
  RingPosition<kShape.key_slots> key_at_;
  RingPosition<kShape.value_slots> value_at_;
};

}  // namespace seqweave::kernels::sm90
