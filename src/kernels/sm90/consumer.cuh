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
      attend(softmax, output);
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

  /// Where a step is in the ring of keys or of values of the side that loads it.
  template <int kSlots>
  struct Slot {
    __device__ __forceinline__ Slot(Shared<kShape>& shared, StepPlace place)
        : side(shared.sides[place.side]),
          at(RingPosition<kSlots>::after(place.earlier_loads)),
          releases(place.releases) {}

    __device__ __forceinline__ void release(Ring<kSlots>& ring) const {
      ring.released[at.slot].arrive_as_warp(releases);
    }

    Side<kShape>& side;
    RingPosition<kSlots> at;
    int releases;
  };

  using KeySlot = Slot<kShape.key_slots>;
  using ValueSlot = Slot<kShape.value_slots>;

  __device__ __forceinline__ Ring<1>& query_ring() const {
    return shared_.sides[side_].query_rings[index_];
  }

  /// The softmax of each step runs while the tensor cores apply the weights of the step before.
  __device__ __forceinline__ void attend(gpu::Softmax& softmax, Output& output) {
    Weights weights;
    const int steps = steps_.count();
    query_ring().wait_filled(query_at_);
    {
      const KeySlot keys(shared_, steps_.place(0));
      Scores scores;
      start_scores(0, keys, scores);
      steps_.pass_turn(0);
      finish_scores<0>(keys, scores, steps == 1);
      softmax.weigh(scores, problem_.scale_log2);
      gpu::pack_operands<kType>(scores, weights);
    }
#pragma unroll 1
    for (int step = 1; step < steps; ++step) {
      const KeySlot keys(shared_, steps_.place(step));
      const ValueSlot values(shared_, steps_.place(step - 1));
      Scores scores;
      start_scores(step, keys, scores);
      start_output(values, weights, output);
      steps_.pass_turn(step);
      finish_scores<1>(keys, scores, step == steps - 1);
      softmax.weigh(scores, problem_.scale_log2);
      pin(scores);
      // This wait is already over. It ends the basic block, in which ptxas would otherwise move the
      // wait for the product ahead of the exponentials.
      values.side.value_ring.wait_filled(values.at);
      finish_output(values, output);
      softmax.rescale(output);
      gpu::pack_operands<kType>(scores, weights);
    }
    const ValueSlot values(shared_, steps_.place(steps - 1));
    start_output(values, weights, output);
    finish_output(values, output);
  }

  /// The queries stay in shared memory. Registers are no faster, and ptxas 13.0 has been seen to
  /// overwrite a wgmma operand that is kept in them across iterations.
  __device__ __forceinline__ void start_scores(int step, const KeySlot& slot, Scores& scores) {
    const Descriptor queries = Descriptor::at(&shared_.sides[side_].queries[index_], kBoxBytes);
    const Descriptor keys = Descriptor::at(&slot.side.keys[slot.at.slot], kStepBoxBytes);
    if constexpr (kShape.sides > 1) {
      steps_.await_turn(step);
      slot.side.key_ring.wait_filled(slot.at);
    } else {
      slot.side.key_ring.wait_filled(slot.at);
      steps_.await_turn(step);
    }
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
  __device__ __forceinline__ void finish_scores(const KeySlot& slot, Scores& scores, bool last) {
    const auto& masks = slot.side.masks[slot.at.slot];
    const bool whole = gpu::all_full(masks);
    wait_products<kPending>();
    pin(scores);
    if (!whole) [[unlikely]] {
      gpu::mask_scores(scores, masks);
      __syncwarp();
    }
    slot.release(slot.side.key_ring);
    if (last) {
      query_ring().release(query_at_);
    }
  }

  __device__ __forceinline__ void start_output(const ValueSlot& slot, Weights& weights,
                                               Output& output) {
    const Descriptor values = Descriptor::at(&slot.side.values[slot.at.slot], kStepBoxBytes);
    slot.side.value_ring.wait_filled(slot.at);
    pin(weights);
    pin(output);
    begin_products();
#pragma unroll
    for (int depth = 0; depth < kKeyDepths; ++depth) {
      multiply_add<kType>(output, weights[depth], values.plus(depth * kDepth * kBoxRowBytes));
    }
    commit_products();
  }

  __device__ __forceinline__ void finish_output(const ValueSlot& slot, Output& output) {
    wait_products<0>();
    pin(output);
    slot.release(slot.side.value_ring);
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
