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
    if constexpr (!kShape.overlap) {
      await_turn();
    }
    shared_.follow_tiles(problem_, [&](const gpu::Tile& tile) {
      Output output{};
      gpu::Softmax softmax;
      const int steps = gpu::uniform(tile.steps);
      if constexpr (kShape.overlap) {
        attend_overlapped(steps, softmax, output);
      } else {
        attend_in_sequence(steps, softmax, output);
      }
      const int first_own = index_ * kGroupRows;
      const int padding = kGroupRows - group_rows(tile.queries, index_);
      gpu::finish_fragment<kType>(problem_, tile.queries, first_own - padding + first_warp_row(),
                                  first_own, softmax, output);
    });
    if constexpr (!kShape.overlap) {
      pass_turn();
    }
  }

 private:
  static constexpr int kDepth = 16;
  static constexpr int kBoxDepths = kBoxChannels / kDepth;
  static constexpr int kChannelDepths = kShape.channels / kDepth;
  static constexpr int kKeyDepths = kShape.step_keys() / kDepth;
  static constexpr int kStepBoxBytes = kShape.step_pieces * kBoxBytes;

  using Queries = std::uint32_t[kChannelDepths][4];
  using Scores = float[kShape.step_keys() / 2];
  using Weights = std::uint32_t[kKeyDepths][4];
  using Output = float[kShape.channels / 2];

  /// The softmax of each step runs while the tensor cores apply the weights of the step before.
  __device__ __forceinline__ void attend_overlapped(int steps, gpu::Softmax& softmax,
                                                    Output& output) {
    Queries queries;
    Weights weights;
    acquire_queries(queries);
    {
      Scores scores;
      shared_.key_ring.wait_filled(key_at_);
      await_turn();
      start_scores(queries, scores);
      pass_turn();
      finish_scores<0>(scores, steps == 1);
      softmax.weigh(scores, problem_.scale_log2);
      gpu::pack_operands<kType>(scores, weights);
    }
#pragma unroll 1
    for (int left = steps - 1; left > 0; --left) {
      Scores scores;
      shared_.key_ring.wait_filled(key_at_);
      await_turn();
      start_scores(queries, scores);
      shared_.value_ring.wait_filled(value_at_);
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
    shared_.value_ring.wait_filled(value_at_);
    start_output(weights, output);
    finish_output(output);
  }

  /// Needs fewer registers, and leaves the overlap to the other warpgroups.
  __device__ __forceinline__ void attend_in_sequence(int steps, gpu::Softmax& softmax,
                                                     Output& output) {
    Queries queries;
    acquire_queries(queries);
#pragma unroll 1
    for (int left = steps; left > 0; --left) {
      Scores scores;
      Weights weights;
      shared_.key_ring.wait_filled(key_at_);
      start_scores(queries, scores);
      pass_turn();
      finish_scores<0>(scores, left == 1);
      softmax.weigh(scores, problem_.scale_log2);
      gpu::pack_operands<kType>(scores, weights);
      softmax.rescale(output);
      shared_.value_ring.wait_filled(value_at_);
      await_turn();
      start_output(weights, output);
      finish_output(output);
    }
  }

  __device__ __forceinline__ static int first_warp_row() {
    return static_cast<int>(threadIdx.x / gpu::kWarpLanes % kGroupWarps) * gpu::kFragmentRows;
  }

  __device__ __forceinline__ void acquire_queries(Queries& queries) {
    shared_.query_rings[index_].wait_filled(query_at_);
    if constexpr (kShape.query_in_registers) {
      const int row = first_warp_row() + gpu::lane_index() % gpu::kFragmentRows;
#pragma unroll
      for (int depth = 0; depth < kChannelDepths; ++depth) {
        const int chunk = 2 * (depth % kBoxDepths) + gpu::lane_index() / gpu::kFragmentRows;
        const std::byte* box = shared_.queries[index_].boxes[depth / kBoxDepths][0];
        gpu::load_matrices(queries[depth], gpu::shared_address(box) + row * kBoxRowBytes +
                                               (chunk ^ row % 8) * sizeof(uint4));
      }
      pin(queries);
    }
  }

  template <int kIndex = 0>
  __device__ __forceinline__ void multiply_keys(const Queries& queries, Descriptor keys,
                                                Scores& scores) {
    constexpr int kBox = kIndex / kBoxDepths;
    constexpr int kWithinBox = kIndex % kBoxDepths * kDepth * gpu::kElementBytes;
    const Descriptor right = keys.plus(kBox * kStepBoxBytes + kWithinBox);
    if constexpr (kShape.query_in_registers) {
      multiply<kType, kIndex != 0, false>(scores, queries[kIndex], right);
    } else {
      const Descriptor left = Descriptor::at(shared_.queries, kBoxBytes)
                                  .plus(index_ * sizeof(shared_.queries[0]))
                                  .plus(kBox * kBoxBytes + kWithinBox);
      multiply<kType, kIndex != 0, false>(scores, left, right);
    }
    if constexpr (kIndex + 1 < kChannelDepths) {
      multiply_keys<kIndex + 1>(queries, keys, scores);
    }
  }

  __device__ __forceinline__ void start_scores(const Queries& queries, Scores& scores) {
    begin_products();
    multiply_keys(
        queries,
        Descriptor::at(shared_.keys, kStepBoxBytes).plus(key_at_.slot * sizeof(shared_.keys[0])),
        scores);
    commit_products();
  }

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
    pin(weights);
    pin(output);
    begin_products();
#pragma unroll
    for (int depth = 0; depth < kKeyDepths; ++depth) {
      multiply<kType, true, true>(output, weights[depth],
                                  values.plus(depth * kDepth * kBoxRowBytes));
    }
    commit_products();
  }

  __device__ __forceinline__ void finish_output(Output& output) {
    wait_products<0>();
    pin(output);
    shared_.value_ring.release(value_at_);
  }

  // The consumers use the tensor cores in turn, so that one's softmax meets another's products.
  // These barriers wait only for warps whose own waits are bounded. Barrier 0 is __syncthreads'.
  __device__ __forceinline__ void await_turn() const {
    if constexpr (kShape.take_turns) {
      asm volatile("bar.sync %0, %1;" ::"r"(1 + index_), "n"(2 * kGroupThreads) : "memory");
    }
  }

  __device__ __forceinline__ void pass_turn() const {
    if constexpr (kShape.take_turns) {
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
