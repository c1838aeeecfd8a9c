#include "kernels/attention.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/fail.hpp"
#include "kernels/backends.hpp"

namespace seqweave::kernels {

bool kernel_can_address(const Tensor& tensor) {
  constexpr std::int64_t kAlignmentBytes = 16;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const std::int64_t stride_bytes = tensor.strides[axis] * element_bytes(tensor.type);
    if (tensor.shape[axis] > 1 && (stride_bytes <= 0 || stride_bytes % kAlignmentBytes != 0)) {
      return false;
    }
  }
  return tensor.strides[3] == 1 &&
         reinterpret_cast<std::uintptr_t>(tensor.data) % kAlignmentBytes == 0;
}

std::vector<std::string> attention_kernel_names(const device::Properties& device) {
  if (device.device.kind == DeviceKind::Cpu) {
    return {"cpu"};
  }
  if (device.compute_capability == 90) {
    return {"sm90", "sm80"};
  }
  if (device.compute_capability >= 80) {
    return {"sm80"};
  }
  return {};
}

std::unique_ptr<AttentionKernel> make_attention_kernel(std::string_view name,
                                                       device::Context& context) {
  const device::Properties& device = context.properties();
  const std::vector<std::string> names = attention_kernel_names(device);
  if (names.empty()) {
    fail("device {} ({}) has compute capability {}.{}; expected 8.0 or later",
         to_string(device.device), device.name, device.compute_capability / 10,
         device.compute_capability % 10);
  }
  if (name == "auto") {
    name = names.front();
  }
  if (std::ranges::find(names, name) == names.end()) {
    fail("kernel is '{}'; on {} expected auto, {}", name, device.name, fmt::join(names, ", "));
  }
  if (name == "cpu") {
    return make_cpu_attention();
  }
  return name == "sm90" ? make_sm90_attention(context) : make_sm80_attention(context);
}

}  // namespace seqweave::kernels
