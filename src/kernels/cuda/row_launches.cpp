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
  CudaPack(device::Tables& tables, const std::vector<PackRun>& runs, PackDirection direction)
      : direction_(direction) {
    std::vector<PackRun> pieces;
    for (const PackRun& run : runs) {
      for (std::int32_t done = 0; done < run.rows; done += cuda::kPackRunRows) {
        pieces.push_back(cuda::piece_of(run, done));
      }
    }
    // Blocks that run together then read the heads of the same tokens, which lie side by side.
    std::ranges::stable_sort(pieces, {}, &PackRun::first_row);
    table_ = tables.add(std::move(pieces));
  }

  void run(const RowMemory& memory, device::Queue& queue) override {
    check(cuda::launch_pack(table_.data(), table_.size(), direction_, memory, stream_of(queue)),
          "launching the pack kernel");
  }

 private:
  PackDirection direction_;
  device::Table<PackRun> table_;
};

class CudaMerge final : public RowLaunch {
 public:
  CudaMerge(device::Tables& tables, const std::vector<MergeRun>& runs, ElementType type,
            int head_dim)
      : table_(tables.add(runs)),
        most_rows_(std::ranges::max(runs, {}, &MergeRun::rows).rows),
        type_(type),
        head_dim_(head_dim) {}

  void run(const RowMemory& memory, device::Queue& queue) override {
    check(cuda::launch_merge(table_.data(), table_.size(), most_rows_, type_, head_dim_,
                             memory.arena, stream_of(queue)),
          "launching the merge kernel");
  }

 private:
  device::Table<MergeRun> table_;
  int most_rows_;
  ElementType type_;
  int head_dim_;
};

class CudaRowKernels final : public RowKernels {
 public:
  CudaRowKernels() { check(cuda::load_row_kernels(), "loading the pack and merge kernels"); }

  std::unique_ptr<RowLaunch> prepare_pack(const std::vector<PackRun>& runs, PackDirection direction,
                                          device::Tables& tables) const override {
    return std::make_unique<CudaPack>(tables, runs, direction);
  }

  std::unique_ptr<RowLaunch> prepare_merge(const std::vector<MergeRun>& runs, ElementType type,
                                           int head_dim, device::Tables& tables) const override {
    return std::make_unique<CudaMerge>(tables, runs, type, head_dim);
  }

  void spoil_if(const std::uint64_t* condition, const std::array<Tensor, 4>& tensors,
                device::Queue& queue) const override {
    check(cuda::launch_spoil(condition, tensors, stream_of(queue)), "launching the spoil kernel");
  }
};

}  // namespace

std::unique_ptr<RowKernels> make_cuda_row_kernels() { return std::make_unique<CudaRowKernels>(); }

}  // namespace seqweave::kernels
