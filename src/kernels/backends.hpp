#pragma once

#include "kernels/attention.hpp"

namespace seqweave::kernels {

std::unique_ptr<AttentionKernel> make_cpu_attention();
std::unique_ptr<AttentionKernel> make_sm80_attention(device::Context& context);
std::unique_ptr<AttentionKernel> make_sm90_attention(device::Context& context);

}  // namespace seqweave::kernels
