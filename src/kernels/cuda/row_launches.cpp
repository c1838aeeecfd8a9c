#include <algorithm>

#include "device/cuda/queue.hpp"
#include "kernels/backends.hpp"
#include "kernels/cuda/rows.hpp"

namespace seqweave::kernels {
namespace {

using device::cuda::check;
using device::cuda::stream_of;

class CudaPack final : public RowLaunch {
 public:
  CudaPack(device::Context& context, const std::vector<PackRun>& runs, PackDirection direction)
      : direction_(direction) {
    std::vector<PackRun> pieces;
    for (const PackRun& run : runs) {
      for (std::int32_t done = 0; done < run.rows; done += cuda::kPackRunRows) {
        pieces.push_back(cuda::piece_of(run, done));
      }
    }
    // Blocks that run together then read the heads of the same tokens, which lie side by side.
    std::ranges::stable_sort(pieces, {}, &PackRun::first_row);
    count_ = static_cast<int>(pieces.size());
    table_ = context.upload(pieces);
  }

  void run(const RowMemory& memory, device::Queue& queue) override {
    check(cuda::launch_pack(reinterpret_cast<const PackRun*>(table_.get()), count_, direction_,
                            memory, stream_of(queue)),
          "launching the pack kernel");
  }

 private:
  PackDirection direction_;
  int count_ = 0;
  device::Memory table_;
};

class CudaMerge final : public RowLaunch {
 public:
  CudaMerge(device::Context& context, const std::vector<MergeRun>& runs, ElementType type,
            int head_dim)
      : table_(context.upload(runs)),
        count_(static_cast<int>(runs.size())),
        most_rows_(std::ranges::max(runs, {}, &MergeRun::rows).rows),
        type_(type),
        head_dim_(head_dim) {}

  void run(const RowMemory& memory, device::Queue& queue) override {
    check(cuda::launch_merge(reinterpret_cast<const MergeRun*>(table_.get()), count_, most_rows_,
                             type_, head_dim_, memory.arena, stream_of(queue)),
          "launching the merge kernel");
  }

 private:
  device::Memory table_;
  int count_;
  int most_rows_;
  ElementType type_;
  int head_dim_;
};

class CudaRowKernels final : public RowKernels {
 public:
  explicit CudaRowKernels(device::Context& context) : context_(&context) {
    check(cuda::load_row_kernels(), "loading the pack and merge kernels");
  }

  std::unique_ptr<RowLaunch> prepare_pack(std::vector<PackRun> runs,
                                          PackDirection direction) const override {
    return std::make_unique<CudaPack>(*context_, runs, direction);
  }

  std::unique_ptr<RowLaunch> prepare_merge(std::vector<MergeRun> runs, ElementType type,
                                           int head_dim) const override {
    return std::make_unique<CudaMerge>(*context_, runs, type, head_dim);
  }

  void spoil_if(const std::uint64_t* condition, const std::array<Tensor, 4>& tensors,
                device::Queue& queue) const override {
    check(cuda::launch_spoil(condition, tensors, stream_of(queue)), "launching the spoil kernel");
  }

 private:
  device::Context* context_;
};

}  // namespace

std::unique_ptr<RowKernels> make_cuda_row_kernels(device::Context& context) {
  return std::make_unique<CudaRowKernels>(context);
}

}  // namespace seqweave::kernels
