#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace seqweave {

enum class ElementType : std::uint8_t { BFloat16, Float16, Float32, Bool };

enum class DeviceKind : std::uint8_t { Cpu, Cuda };

struct Device {
  DeviceKind kind = DeviceKind::Cpu;
  int index = 0;  ///< The CUDA ordinal; 0 for the CPU.

  bool operator==(const Device&) const = default;
};

/// A view of memory that the caller owns, indexed [batch, token, head, channel]. Validity flags
/// have one head and one channel; log-sum-exps have one channel.
struct Tensor {
  void* data = nullptr;
  ElementType type = ElementType::BFloat16;
  Device device;
  std::array<std::int64_t, 4> shape{};
  std::array<std::int64_t, 4> strides{};  ///< In elements.

  /// A view of elements stored in index order with no gaps.
  static Tensor packed(void* data, ElementType type, Device device,
                       const std::array<std::int64_t, 4>& shape);

  std::int64_t batch() const { return shape[0]; }
  std::int64_t tokens() const { return shape[1]; }
  std::int64_t heads() const { return shape[2]; }
  std::int64_t channels() const { return shape[3]; }
};

std::int64_t element_bytes(ElementType type);
std::string to_string(ElementType type);
std::string to_string(Device device);

}  // namespace seqweave
