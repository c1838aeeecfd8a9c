#pragma once

#include <span>

#include "kernels/gpu/tile.hpp"

namespace seqweave::kernels::gpu {

/// One compiled kernel, and what the host must know to choose and launch it.
struct Variant {
  const void* entry = nullptr;
  ElementType type = ElementType::BFloat16;
  int channels = 0;  ///< Serves every head_dim up to this.
  int tile_rows = 0;
  int step_pieces = 0;
  int threads = 0;
  int shared_bytes = 0;
  int blocks_per_processor = 0;  ///< Resident at once; `load` lowers it to what the device holds.
  double speed = 0;              ///< On full tiles, in a unit common to a kernel's variants.
};

/// Loads the variants' code onto the current device, and fits their figures to it.
std::vector<Variant> load(std::span<const Variant> variants);

StridedRows strided_rows(const Tensor& tensor);

/// Work cut into the tiles of whichever variant should finish it first, with its tables on the
/// device.
class Schedule {
 public:
  Schedule(const AttentionWork& work, std::span<const Variant> variants, int processors,
           device::Context& context);

  bool empty() const { return problem_.tile_count == 0; }
  Problem problem(const AttentionTensors& tensors) const;
  /// Enqueues the variant with a pointer to its one parameter. The schedule must not be empty.
  void launch(void* parameter, device::Queue& queue) const;

 private:
  Variant variant_;
  device::Memory tiles_;
  device::Memory keys_;
  Problem problem_;
};

/// The kernel whose launches are a `Launch` made from a `Schedule`.
template <class Launch>
class Kernel final : public AttentionKernel {
 public:
  Kernel(std::string name, std::span<const Variant> variants, device::Context& context)
      : name_(std::move(name)), variants_(load(variants)), context_(&context) {}

  std::string name() const override { return name_; }
  std::unique_ptr<AttentionLaunch> prepare(const AttentionWork& work,
                                           int processors) const override {
    return std::make_unique<Launch>(Schedule(work, variants_, processors, *context_));
  }

 private:
  std::string name_;
  std::vector<Variant> variants_;
  device::Context* context_;
};

}  // namespace seqweave::kernels::gpu
