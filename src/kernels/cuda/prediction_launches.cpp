#include "device/cuda/queue.hpp"
#include "kernels/backends.hpp"
#include "kernels/cuda/prediction.hpp"

namespace seqweave::kernels {
namespace {

using device::cuda::check;
using device::cuda::stream_of;

class CudaPool final : public RowLaunch {
 public:
  CudaPool(device::Tables& tables, const std::vector<PoolRun>& runs, int valid_tensor)
      : table_(tables.add(runs)), valid_tensor_(valid_tensor) {}

  void run(const RowMemory& memory, device::Queue& queue) override {
    check(cuda::launch_pool(table_.data(), table_.size(), memory, valid_tensor_, stream_of(queue)),
          "launching the pooling kernel");
  }

 private:
  device::Table<PoolRun> table_;
  int valid_tensor_;
};

class CudaChoice final : public RowLaunch {
 public:
  CudaChoice(device::Tables& tables, const ChoiceWork& work)
      : shape_(work.shape), blocks_(tables.add(work.blocks)), sums_(tables.add(work.sums)) {}

  void run(const RowMemory& memory, device::Queue& queue) override {
    check(cuda::launch_choice(shape_, blocks_.data(), sums_.data(), memory, stream_of(queue)),
          "launching the kernels that choose blocks");
  }

 private:
  ChoiceShape shape_;
  device::Table<BlockSummary> blocks_;
  device::Table<std::int64_t> sums_;
};

class CudaPredictionKernels final : public PredictionKernels {
 public:
  CudaPredictionKernels() {
    check(cuda::load_pool_kernel(), "loading the pooling kernel");
    check(cuda::load_choice_kernels(), "loading the kernels that choose blocks");
  }

  std::unique_ptr<RowLaunch> prepare_pool(const std::vector<PoolRun>& runs, int valid_tensor,
                                          device::Tables& tables) const override {
    return std::make_unique<CudaPool>(tables, runs, valid_tensor);
  }

  std::unique_ptr<RowLaunch> prepare_choice(const ChoiceWork& work,
                                            device::Tables& tables) const override {
    return std::make_unique<CudaChoice>(tables, work);
  }

  void find_needs(const Tensor& keep, std::uint8_t* needs, device::Queue& queue) const override {
    check(cuda::launch_needs(keep, needs, stream_of(queue)),
          "launching the kernel that finds needs");
  }
};

}  // namespace

std::unique_ptr<PredictionKernels> make_cuda_prediction_kernels() {
  return std::make_unique<CudaPredictionKernels>();
}

}  // namespace seqweave::kernels
