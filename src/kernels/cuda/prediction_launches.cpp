#include "device/cuda/queue.hpp"
#include "kernels/backends.hpp"
#include "kernels/cuda/prediction.hpp"

namespace seqweave::kernels {
namespace {

using device::cuda::check;
using device::cuda::stream_of;

class CudaPool final : public RowLaunch {
 public:
  CudaPool(device::Context& context, const std::vector<PoolRun>& runs, int valid_tensor)
      : table_(context.upload(runs)),
        count_(static_cast<int>(runs.size())),
        valid_tensor_(valid_tensor) {}

  void run(const RowMemory& memory, device::Queue& queue) override {
    check(cuda::launch_pool(reinterpret_cast<const PoolRun*>(table_.get()), count_, memory,
                            valid_tensor_, stream_of(queue)),
          "launching the pooling kernel");
  }

 private:
  device::Memory table_;
  int count_;
  int valid_tensor_;
};

class CudaChoice final : public RowLaunch {
 public:
  CudaChoice(device::Context& context, const ChoiceWork& work)
      : shape_(work.shape),
        blocks_(context.upload(work.blocks)),
        sums_(context.upload(work.sums)) {}

  void run(const RowMemory& memory, device::Queue& queue) override {
    check(cuda::launch_choice(shape_, reinterpret_cast<const BlockSummary*>(blocks_.get()),
                              reinterpret_cast<const std::int64_t*>(sums_.get()), memory,
                              stream_of(queue)),
          "launching the kernels that choose blocks");
  }

 private:
  ChoiceShape shape_;
  device::Memory blocks_;
  device::Memory sums_;
};

class CudaPredictionKernels final : public PredictionKernels {
 public:
  explicit CudaPredictionKernels(device::Context& context) : context_(&context) {
    check(cuda::load_pool_kernel(), "loading the pooling kernel");
    check(cuda::load_choice_kernels(), "loading the kernels that choose blocks");
  }

  std::unique_ptr<RowLaunch> prepare_pool(std::vector<PoolRun> runs,
                                          int valid_tensor) const override {
    return std::make_unique<CudaPool>(*context_, runs, valid_tensor);
  }

  std::unique_ptr<RowLaunch> prepare_choice(ChoiceWork work) const override {
    return std::make_unique<CudaChoice>(*context_, work);
  }

  void find_needs(const Tensor& keep, std::uint8_t* needs, device::Queue& queue) const override {
    check(cuda::launch_needs(keep, needs, stream_of(queue)),
          "launching the kernel that finds needs");
  }

 private:
  device::Context* context_;
};

}  // namespace

std::unique_ptr<PredictionKernels> make_cuda_prediction_kernels(device::Context& context) {
  return std::make_unique<CudaPredictionKernels>(context);
}

}  // namespace seqweave::kernels
