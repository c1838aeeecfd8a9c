#pragma once

#include <cstdint>
#include <memory>

#include "kernels/attention.hpp"

namespace seqweave::kernels::cpu {

enum class InstructionSet : std::uint8_t { Portable, Avx2, Avx512 };

/// Whether this build has the variant and this processor can run it.
bool is_supported(InstructionSet instructions);

/// One variant of the CPU kernel; `make_cpu_attention` takes the widest that is supported.
/// Variants may differ in the last bits of their results.
std::unique_ptr<AttentionKernel> make_attention(InstructionSet instructions);

}  // namespace seqweave::kernels::cpu
