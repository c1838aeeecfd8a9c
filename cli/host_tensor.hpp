#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "seqweave/tensor.hpp"

namespace seqweave::cli {

/// A packed tensor in host memory that owns its elements.
class HostTensor {
 public:
  /// The elements are not initialised. Refuses a size beyond the machine's memory.
  HostTensor(ElementType type, const std::array<std::int64_t, 4>& shape);

  /// Standard normal values, the same for a seed on every machine.
  static HostTensor random(ElementType type, const std::array<std::int64_t, 4>& shape,
                           std::uint64_t seed);

  const Tensor& view() const { return view_; }
  std::span<std::byte> bytes() const;

  /// The heads and channels of one token.
  std::span<std::byte> token(std::int64_t batch, std::int64_t token) const;
  void load_row(std::int64_t batch, std::int64_t token, std::int64_t head, float* values) const;

 private:
  std::shared_ptr<std::byte> data_;
  Tensor view_;
};

using NamedTensors = std::map<std::string, HostTensor>;

}  // namespace seqweave::cli
