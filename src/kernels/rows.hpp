#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "device/tables.hpp"

// The kernels around attention that treat rows one at a time: packing, merging and spoiling.

namespace seqweave::kernels {

constexpr int kRowTensors = 13;

/// Consecutive rows of one batch and head of a tensor, and their packed copy in the arena.
struct PackRun {
  std::int32_t tensor = 0;
  std::int32_t batch = 0;
  std::int32_t head = 0;
  std::int32_t first_row = 0;
  std::int32_t rows = 0;
  std::int32_t row_bytes = 0;
  std::int64_t arena_offset_bytes = 0;
};

enum class PackDirection : std::uint8_t { ToArena, FromArena };

/// Finishes `rows` queries from `parts` softmax states each, stored one part after another.
/// Offsets are in bytes from the start of the arena.
struct MergeRun {
  std::int64_t states = 0;
  std::int64_t output = 0;
  std::int64_t lse = -1;  ///< Negative if it is not wanted.
  std::int32_t parts = 0;
  std::int32_t rows = 0;
};

struct RowTensor {
  Tensor tensor;  ///< Any type and strides.
  /// On the device: the tensor's token for each row that a run can name. Null if the same.
  const std::int32_t* row_order = nullptr;
};

struct RowMemory {
  std::array<RowTensor, kRowTensors> tensors;
  std::byte* arena = nullptr;
  float scale = 1.0F;  ///< Of scores.
};

class RowLaunch {
 public:
  virtual ~RowLaunch() = default;
  /// Only enqueues. The tables that it was prepared with must be loaded.
  virtual void run(const RowMemory& memory, device::Queue& queue) = 0;
};

class RowKernels {
 public:
  virtual ~RowKernels() = default;

  virtual std::unique_ptr<RowLaunch> prepare_pack(const std::vector<PackRun>& runs,
                                                  PackDirection direction,
                                                  device::Tables& tables) const = 0;
  virtual std::unique_ptr<RowLaunch> prepare_merge(const std::vector<MergeRun>& runs,
                                                   ElementType type, int head_dim,
                                                   device::Tables& tables) const = 0;

  /// Fills the floating-point tensors with NaN if the pinned word `*condition` is not zero when
  /// the queue gets there.
  virtual void spoil_if(const std::uint64_t* condition, const std::array<Tensor, 4>& tensors,
                        device::Queue& queue) const = 0;
};

/// The kernels' code is loaded on return.
std::unique_ptr<RowKernels> make_row_kernels(device::Context& context);

}  // namespace seqweave::kernels
