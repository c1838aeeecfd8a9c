#include "kernels/cpu/attention_vectors.hpp"

namespace seqweave::kernels::cpu {
namespace {

/// Vectors that every processor has: SSE2 on x86-64, NEON on aarch64.
struct Registers {
  using Floats [[gnu::vector_size(16)]] = float;
  using Bits [[gnu::vector_size(16)]] = unsigned;
  static constexpr int kRows = 4;
  static constexpr int kGroups = 3;
};

}  // namespace

constinit const Variant kPortableVariant = VectorAttention<Registers>::variant();

}  // namespace seqweave::kernels::cpu
