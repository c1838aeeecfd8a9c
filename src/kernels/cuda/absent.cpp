// Stands in for the GPU kernels in a build without CUDA, where no CUDA context can be opened.

#include "base/fail.hpp"
#include "kernels/backends.hpp"
#include "kernels/rotary.hpp"

namespace seqweave::kernels {
namespace {

[[noreturn]] void absent() { fail<DeviceError>("seqweave was built without CUDA"); }

}  // namespace

std::unique_ptr<AttentionKernel> make_sm80_attention(device::Context& /*context*/) { absent(); }
std::unique_ptr<AttentionKernel> make_sm90_attention(device::Context& /*context*/) { absent(); }
std::unique_ptr<RowKernels> make_cuda_row_kernels() { absent(); }
std::unique_ptr<WireKernels> make_cuda_wire_kernels() { absent(); }
std::unique_ptr<PredictionKernels> make_cuda_prediction_kernels() { absent(); }
void rotate_on_gpu(const Rotation& /*rotation*/, void* /*stream*/) { absent(); }

}  // namespace seqweave::kernels
