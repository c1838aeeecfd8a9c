#include "device/cuda/queue.hpp"
#include "kernels/backends.hpp"
#include "kernels/cuda/rows.hpp"
#include "kernels/cuda/wire.hpp"

namespace seqweave::kernels {
namespace {

using device::cuda::check;
using device::cuda::stream_of;

class CudaCentres final : public RowLaunch {
 public:
  explicit CudaCentres(std::int64_t offset_bytes) : offset_bytes_(offset_bytes) {}

  void run(const RowMemory& memory, device::Queue& queue) override {
    check(cuda::launch_centres(offset_bytes_, memory, stream_of(queue)),
          "launching the kernel that finds centres");
  }

 private:
  std::int64_t offset_bytes_;
};

class CudaCode final : public RowLaunch {
 public:
  CudaCode(device::Tables& tables, const std::vector<CodeRun>& runs, CodeDirection direction,
           ElementType type, int head_dim)
      : direction_(direction), type_(type), head_dim_(head_dim) {
    std::vector<CodeRun> pieces;
    for (const CodeRun& run : runs) {
      for (std::int32_t done = 0; done < run.plain.rows; done += cuda::kPackRunRows) {
        pieces.push_back(
            {cuda::piece_of(run.plain, done),
             run.coded_offset_bytes + std::int64_t{done} * (head_dim + kCodedExtraBytes),
             run.centre_offset_bytes});
      }
    }
    table_ = tables.add(std::move(pieces));
  }

  void run(const RowMemory& memory, device::Queue& queue) override {
    check(cuda::launch_code(table_.data(), table_.size(), direction_, type_, head_dim_, memory,
                            stream_of(queue)),
          "launching a kernel of the 8-bit wire");
  }

 private:
  CodeDirection direction_;
  ElementType type_;
  int head_dim_;
  device::Table<CodeRun> table_;
};

class CudaWireKernels final : public WireKernels {
 public:
  CudaWireKernels() { check(cuda::load_wire_kernels(), "loading the kernels of the 8-bit wire"); }

  std::unique_ptr<RowLaunch> prepare_centres(std::int64_t offset_bytes) const override {
    return std::make_unique<CudaCentres>(offset_bytes);
  }

  std::unique_ptr<RowLaunch> prepare_code(const std::vector<CodeRun>& runs, CodeDirection direction,
                                          ElementType type, int head_dim,
                                          device::Tables& tables) const override {
    return std::make_unique<CudaCode>(tables, runs, direction, type, head_dim);
  }
};

}  // namespace

std::unique_ptr<WireKernels> make_cuda_wire_kernels() {
  return std::make_unique<CudaWireKernels>();
}

}  // namespace seqweave::kernels
