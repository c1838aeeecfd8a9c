#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "kernel_support/scenario.hpp"

namespace seqweave::kernels::test {

/// One allocation, on the host.
struct Buffer {
  std::string name;
  ElementType type = ElementType::Float32;
  std::vector<std::byte> bytes;
};

/// An element of a buffer.
struct Location {
  int buffer = kNone;
  std::int64_t element = 0;
};

/// A tensor within a buffer. One that no run uses has no buffer.
struct View {
  Location first;
  std::array<std::int64_t, 4> shape{};
  std::array<std::int64_t, 4> strides{};

  /// The first channel of a row of a run.
  Location row(const QueryRun& run, std::int64_t token) const;
};

struct ViewSet {
  View query;
  View key;
  View value;
  View output;
  View lse;
};

/// All the memory of a scenario. Each buffer ends with the last row that a run names, so that a
/// memory checker sees reads beyond it.
struct Image {
  /// Named inputs are random, invalid keys and values are NaN, infinite or huge, and everything
  /// else is NaN.
  explicit Image(const Scenario& scenario);

  std::vector<float> read(Location first, int count) const;

  /// The arguments of a launch, given a copy of each buffer on the device.
  AttentionTensors tensors(const std::vector<device::Memory>& copies, Device device) const;

  std::vector<Buffer> buffers;
  std::array<ViewSet, kTensorSets> sets;
  int states_buffer = kNone;
  int flags_buffer = kNone;
  float scale;
};

}  // namespace seqweave::kernels::test
