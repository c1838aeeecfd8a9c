#include "seqweave/tensor.hpp"

namespace seqweave {

Tensor Tensor::packed(void* data, ElementType type, Device device,
                      const std::array<std::int64_t, 4>& shape) {
  return {.data = data,
          .type = type,
          .device = device,
          .shape = shape,
          .strides = {shape[1] * shape[2] * shape[3], shape[2] * shape[3], shape[3], 1}};
}

std::int64_t element_bytes(ElementType type) {
  constexpr std::array<std::int64_t, 4> kBytes = {2, 2, 4, 1};
  return kBytes.at(static_cast<std::size_t>(type));
}

std::string to_string(ElementType type) {
  constexpr std::array kNames = {"bfloat16", "float16", "float32", "bool"};
  return kNames.at(static_cast<std::size_t>(type));
}

std::string to_string(Device device) {
  return device.kind == DeviceKind::Cpu ? "cpu" : "cuda:" + std::to_string(device.index);
}

}  // namespace seqweave
