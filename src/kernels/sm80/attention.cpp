#include "kernels/backends.hpp"
#include "kernels/sm80/kernel.hpp"

namespace seqweave::kernels {
namespace {

class Sm80Launch final : public AttentionLaunch {
 public:
  explicit Sm80Launch(gpu::Schedule schedule) : schedule_(std::move(schedule)) {}

  void run(const AttentionTensors& tensors, device::Queue& queue) override {
    if (schedule_.empty()) {
      return;
    }
    sm80::Parameters parameters{.problem = schedule_.problem(tensors)};
    for (std::size_t set = 0; set < kTensorSets; ++set) {
      parameters.query[set] = gpu::strided_rows(tensors.sets[set].query);
      parameters.key[set] = gpu::strided_rows(tensors.sets[set].key);
      parameters.value[set] = gpu::strided_rows(tensors.sets[set].value);
    }
    schedule_.launch(&parameters, queue);
  }

 private:
  gpu::Schedule schedule_;
};

}  // namespace

std::unique_ptr<AttentionKernel> make_sm80_attention(device::Context& context) {
  return std::make_unique<gpu::Kernel<Sm80Launch>>("sm80", sm80::variants(), context);
}

}  // namespace seqweave::kernels
