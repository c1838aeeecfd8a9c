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
  CudaCode(device::Context& context, const std::vector<CodeRun>& runs, CodeDirection direction,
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
    count_ = static_cast<int>(pieces.size());
    table_ = context.upload(pieces);
  }

  void run(const RowMemory& memory, device::Queue& queue) override {
    check(cuda::launch_code(reinterpret_cast<const CodeRun*>(table_.get()), count_, direction_,
                            type_, head_dim_, memory, stream_of(queue)),
          "launching a kernel of the 8-bit wire");
  }

 private:
  CodeDirection direction_;
  ElementType type_;
  int head_dim_;
  int count_ = 0;
  device::Memory table_;
};

class CudaWireKernels final : public WireKernels {
 public:
  explicit CudaWireKernels(device::Context& context) : context_(&context) {
    check(cuda::load_wire_kernels(), "loading the kernels of the 8-bit wire");
  }

  std::unique_ptr<RowLaunch> prepare_centres(std::int64_t offset_bytes) const override {
    return std::make_unique<CudaCentres>(offset_bytes);
  }

  std::unique_ptr<RowLaunch> prepare_code(std::vector<CodeRun> runs, CodeDirection direction,
                                          ElementType type, int head_dim) const override {
    return std::make_unique<CudaCode>(*context_, runs, direction, type, head_dim);
  }

 private:
  device::Context* context_;
};

}  // namespace

std::unique_ptr<WireKernels> make_cuda_wire_kernels(device::Context& context) {
  return std::make_unique<CudaWireKernels>(context);
}

}  // namespace seqweave::kernels
