#include "kernels/cpu/attention_vectors.hpp"

namespace seqweave::kernels::cpu {
namespace {

/// 12 of the 16 registers hold sums.
struct Registers {
  using Floats [[gnu::vector_size(32)]] = float;
  using Bits [[gnu::vector_size(32)]] = unsigned;
  static constexpr int kRows = 4;
  static constexpr int kGroups = 3;
};

}  // namespace

constinit const Variant kAvx2Variant = VectorAttention<Registers>::variant();

}  // namespace seqweave::kernels::cpu
