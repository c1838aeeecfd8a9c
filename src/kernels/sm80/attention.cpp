#include "kernels/backends.hpp"
#include "kernels/gpu/launch.hpp"
#include "kernels/sm80/kernel.hpp"

namespace seqweave::kernels {
namespace {

class StridesBinder final : public gpu::Binder {
 public:
  void* bind(const AttentionTensors& tensors, const gpu::Problem& problem) override {
    for (std::size_t set = 0; set < kTensorSets; ++set) {
      parameters_.query[set] = gpu::strided_rows(tensors.sets[set].query);
      parameters_.key[set] = gpu::strided_rows(tensors.sets[set].key);
      parameters_.value[set] = gpu::strided_rows(tensors.sets[set].value);
    }
    parameters_.problem = problem;
    return &parameters_;
  }

 private:
  sm80::Parameters parameters_{};
};

}  // namespace

std::unique_ptr<AttentionKernel> make_sm80_attention(device::Context& context) {
  return gpu::make_kernel("sm80", sm80::variants(), std::make_shared<StridesBinder>(), context);
}

}  // namespace seqweave::kernels
