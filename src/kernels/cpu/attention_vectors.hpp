#pragma once

#include <array>
#include <cstddef>

#include "kernels/cpu/attention_block.hpp"

namespace seqweave::kernels::cpu {

/// The block step in the compiler's generic vectors. `Registers` describes an instruction set:
/// its vectors `Floats` and `Bits`, and the `kRows` x `kGroups` sums that fit in its registers.
///
/// Files with different instruction sets instantiate this, so it must call no inline function
/// that does not depend on `Registers`: the linker keeps one copy of those, from any file.
template <class Registers>
class VectorAttention {
 public:
  static constexpr Variant variant() { return {kLanes, attend_from<Registers::kGroups>}; }

 private:
  using Floats = typename Registers::Floats;
  using Bits = typename Registers::Bits;
  static constexpr int kLanes = sizeof(Floats) / sizeof(float);
  static constexpr std::ptrdiff_t kRows = Registers::kRows;
  static_assert(kChannelStep % kRows == 0 && kBlockKeys % kRows == 0);

  /// One row of a panel: a number for each query of `Groups` groups.
  template <int Groups>
  using Row = std::array<Floats, Groups>;
  template <int Groups>
  using Sums = std::array<Row<Groups>, kRows>;

  /// 2^x for x <= 0, to about one unit in the last place. NaN stays NaN.
  static Floats exp2(Floats x) {
    // Adding this rounds to an integer, and leaves that plus the exponent's bias in the low bits.
    constexpr float kRounder = 0x1.8p23F + 127;
    // Smaller weights change no sum, and their products would be subnormal, which is slow.
    constexpr float kNegligible = -100;
    const Floats rounded = x + kRounder;
    const Floats fraction = x - (rounded - kRounder);
    // The polynomial of least relative error on [-0.5, 0.5] that is 1 at 0.
    Floats power = fraction * 0.00015353362F + 0.0013398875F;
    power = power * fraction + 0.00961843692F;
    power = power * fraction + 0.0555033237F;
    power = power * fraction + 0.240226477F;
    power = power * fraction + 0.693147182F;
    power = power * fraction + 1.0F;
    const auto whole = reinterpret_cast<Floats>(reinterpret_cast<Bits>(rounded) << 23);
    return x < kNegligible ? Floats{} : power * whole;
  }

  /// sums[row][group] = the sum over `index` of scalar(row, index) * vector(index, group).
  template <int Groups, class Scalar, class Vector>
  [[gnu::always_inline]] static Sums<Groups> multiply(int depth, Scalar scalar, Vector vector) {
    Sums<Groups> sums{};
    for (std::ptrdiff_t index = 0; index < depth; ++index) {
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
        for (int group = 0; group < Groups; ++group) {
          sums[row][group] += scalar(row, index) * vector(index, group);
        }
      }
    }
    return sums;
  }

  template <int Groups>
  static void score(const BlockStep& step, Row<Groups>* scores) {
    const std::ptrdiff_t head_dim = step.head_dim;
    const auto* queries = reinterpret_cast<const Floats*>(step.queries);
    for (std::ptrdiff_t first = 0; first < step.key_count; first += kRows) {
      const float* keys = step.keys + first * kKeyStrideFloats;
      const Sums<Groups> sums = multiply<Groups>(
          step.head_dim,
          [=](auto key, auto channel) { return keys[key * kKeyStrideFloats + channel]; },
          [=](auto channel, auto group) { return queries[group * head_dim + channel]; });
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
        for (int group = 0; group < Groups; ++group) {
          scores[first + row][group] = sums[row][group];
        }
      }
    }
  }

  /// Turns scores into weights. Returns the factor by which the earlier weights shrink.
  template <int Groups>
  static Row<Groups> weigh(const BlockStep& step, Row<Groups>* scores) {
    auto& maxima = *reinterpret_cast<Row<Groups>*>(step.maxima);
    auto& sums = *reinterpret_cast<Row<Groups>*>(step.sums);
    const float log2_scale = step.log2_scale;
    Row<Groups> largest = maxima;
    for (int key = 0; key < step.key_count; ++key) {
      for (int group = 0; group < Groups; ++group) {
        largest[group] = scores[key][group] > largest[group] ? scores[key][group] : largest[group];
      }
    }
    Row<Groups> added{};
    for (int key = 0; key < step.key_count; ++key) {
      for (int group = 0; group < Groups; ++group) {
        // Subtracting before scaling keeps the precision of scores in the hundreds.
        scores[key][group] = exp2((scores[key][group] - largest[group]) * log2_scale);
        added[group] += scores[key][group];
      }
    }
    Row<Groups> shrink;
    for (int group = 0; group < Groups; ++group) {
      shrink[group] = exp2((maxima[group] - largest[group]) * log2_scale);
      sums[group] = sums[group] * shrink[group] + added[group];
      maxima[group] = largest[group];
    }
    return shrink;
  }

  template <int Groups>
  static void add_values(const BlockStep& step, const Row<Groups>* weights,
                         const Row<Groups>& shrink) {
    const std::ptrdiff_t head_dim = step.head_dim;
    auto* outputs = reinterpret_cast<Floats*>(step.outputs);
    for (std::ptrdiff_t first = 0; first < head_dim; first += kRows) {
      const float* values = step.values + first;
      const Sums<Groups> sums = multiply<Groups>(
          step.key_count,
          [=](auto channel, auto key) { return values[key * kKeyStrideFloats + channel]; },
          [=](auto key, auto group) { return weights[key][group]; });
#pragma GCC unroll 4
      for (int group = 0; group < Groups; ++group) {
#pragma GCC unroll 8
        for (int row = 0; row < kRows; ++row) {
          Floats& output = outputs[group * head_dim + first + row];
          output = output * shrink[group] + sums[row][group];
        }
      }
    }
  }

  /// Takes `Groups` groups at a time, and leaves the rest to narrower panels.
  template <int Groups>
  static void attend_from(const BlockStep& whole) {
    constexpr std::ptrdiff_t kPanelQueries = std::ptrdiff_t{Groups} * kLanes;
    BlockStep step = whole;
    for (; step.groups >= Groups; step.groups -= Groups) {
      std::array<Row<Groups>, kBlockKeys> scores;
      score<Groups>(step, scores.data());
      const Row<Groups> shrink = weigh<Groups>(step, scores.data());
      add_values<Groups>(step, scores.data(), shrink);
      step.queries += kPanelQueries * step.head_dim;
      step.outputs += kPanelQueries * step.head_dim;
      step.maxima += kPanelQueries;
      step.sums += kPanelQueries;
    }
    if constexpr (Groups > 1) {
      attend_from<Groups - 1>(step);
    }
  }
};

}  // namespace seqweave::kernels::cpu
