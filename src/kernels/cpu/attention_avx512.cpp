#include "kernels/cpu/attention_vectors.hpp"

namespace seqweave::kernels::cpu {
namespace {

/// 24 of the 32 registers hold sums.
struct Registers {
  using Floats [[gnu::vector_size(64)]] = float;
  using Bits [[gnu::vector_size(64)]] = unsigned;
  static constexpr int kRows = 8;
  static constexpr int kGroups = 3;
};

}  // namespace

constinit const Variant kAvx512Variant = VectorAttention<Registers>::variant();

}  // namespace seqweave::kernels::cpu
