#pragma once

#include "kernels/attention.hpp"
#include "kernels/prediction.hpp"
#include "kernels/wire.hpp"

namespace seqweave::kernels {

std::unique_ptr<AttentionKernel> make_cpu_attention();
std::unique_ptr<AttentionKernel> make_sm80_attention(device::Context& context);
std::unique_ptr<AttentionKernel> make_sm90_attention(device::Context& context);

std::unique_ptr<RowKernels> make_cpu_row_kernels();
std::unique_ptr<RowKernels> make_cuda_row_kernels();

std::unique_ptr<PredictionKernels> make_cpu_prediction_kernels();
std::unique_ptr<PredictionKernels> make_cuda_prediction_kernels();

std::unique_ptr<WireKernels> make_cpu_wire_kernels();
std::unique_ptr<WireKernels> make_cuda_wire_kernels();

}  // namespace seqweave::kernels
