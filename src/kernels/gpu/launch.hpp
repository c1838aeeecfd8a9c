#pragma once

#include <span>

#include "kernels/gpu/tile.hpp"
#include "kernels/gpu/variant.hpp"

// The host side that the GPU kernels share.

namespace seqweave::kernels::gpu {

StridedRows strided_rows(const Tensor& tensor);

/// Builds the one parameter that a kernel's variants take.
class Binder {
 public:
  virtual ~Binder() = default;
  /// The result is valid until the next call.
  virtual void* bind(const AttentionTensors& tensors, const Problem& problem) = 0;
};

/// Loads the variants onto the context's device.
///
/// The kernel's launches share the binder, and one area for split tiles and dynamic masks.
std::unique_ptr<AttentionKernel> make_kernel(std::string name, std::span<const Variant> variants,
                                             std::shared_ptr<Binder> binder,
                                             device::Context& context);

}  // namespace seqweave::kernels::gpu
