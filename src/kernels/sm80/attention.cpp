#include "kernels/backends.hpp"
#include "kernels/gpu/launch.hpp"
#include "kernels/sm80/kernel.hpp"

namespace seqweave::kernels {
namespace {

void bind_sm80_tensors(const AttentionTensors& tensors, const gpu::Problem& problem,
                       const gpu::Enqueue& enqueue) {
  sm80::Parameters parameters{.problem = problem};
  for (std::size_t set = 0; set < kTensorSets; ++set) {
    parameters.query[set] = gpu::strided_rows(tensors.sets[set].query);
    parameters.key[set] = gpu::strided_rows(tensors.sets[set].key);
    parameters.value[set] = gpu::strided_rows(tensors.sets[set].value);
  }
  enqueue(&parameters);
}

}  // namespace

std::unique_ptr<AttentionKernel> make_sm80_attention(device::Context& context) {
  return gpu::make_kernel("sm80", sm80::variants(), bind_sm80_tensors, context);
}

}  // namespace seqweave::kernels
