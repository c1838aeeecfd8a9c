#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/elements.hpp"
#include "kernels/backends.hpp"

namespace seqweave::kernels {
namespace {

std::byte* row_address(const Tensor& tensor, std::int64_t batch, std::int64_t token,
                       std::int64_t head) {
  const std::int64_t element =
      batch * tensor.strides[0] + token * tensor.strides[1] + head * tensor.strides[2];
  return static_cast<std::byte*>(tensor.data) + element * element_bytes(tensor.type);
}

class Pack final : public RowLaunch {
 public:
  Pack(device::Table<PackRun> runs, PackDirection direction)
      : runs_(std::move(runs)), direction_(direction) {}

  void run(const RowMemory& memory, device::Queue& /*queue*/) override {
    for (const PackRun& run : runs_.entries()) {
      const auto& [tensor, row_order] = memory.tensors.at(run.tensor);
      const std::int64_t size = element_bytes(tensor.type);
      const std::int64_t together = tensor.strides[3] == 1 ? tensor.channels() : 1;
      std::byte* packed = memory.arena + run.arena_offset_bytes;
      for (std::int32_t row = run.first_row; row < run.first_row + run.rows; ++row) {
        const std::int64_t token = row_order != nullptr ? row_order[row] : row;
        std::byte* strided = row_address(tensor, run.batch, token, run.head);
        for (std::int64_t channel = 0; channel < tensor.channels(); channel += together) {
          move(strided + channel * tensor.strides[3] * size, packed, together * size);
          packed += together * size;
        }
      }
    }
  }

 private:
  void move(std::byte* strided, std::byte* packed, std::size_t bytes) const {
    if (direction_ == PackDirection::ToArena) {
      std::memcpy(packed, strided, bytes);
    } else {
      std::memcpy(strided, packed, bytes);
    }
  }

  device::Table<PackRun> runs_;
  PackDirection direction_;
};

class Merge final : public RowLaunch {
 public:
  Merge(device::Table<MergeRun> runs, ElementType type, int head_dim)
      : runs_(std::move(runs)), type_(type), head_dim_(head_dim) {}

  void run(const RowMemory& memory, device::Queue& /*queue*/) override {
    const std::int64_t row_floats = head_dim_ + kStateExtraFloats;
    std::vector<float> output(head_dim_);
    for (const MergeRun& run : runs_.entries()) {
      const auto* states = reinterpret_cast<const float*>(memory.arena + run.states);
      for (std::int64_t row = 0; row < run.rows; ++row) {
        const float lse =
            merge(states + row * row_floats, run.rows * row_floats, run.parts, output);
        store_floats(type_, memory.arena + run.output, row * head_dim_, head_dim_, output.data());
        if (run.lse >= 0) {
          store_floats(ElementType::Float32, memory.arena + run.lse, row, 1, &lse);
        }
      }
    }
  }

 private:
  /// Returns the LSE.
  float merge(const float* first, std::int64_t stride, int parts,
              std::vector<float>& output) const {
    // Starting from the lowest finite value gives empty parts weight 0 even when all are empty.
    float peak = std::numeric_limits<float>::lowest();
    for (int part = 0; part < parts; ++part) {
      peak = std::max(peak, first[part * stride + head_dim_]);
    }
    std::ranges::fill(output, 0.0F);
    float total = 0;
    for (int part = 0; part < parts; ++part) {
      const float* state = first + part * stride;
      const float weight = std::exp(state[head_dim_] - peak);
      total += weight;
      for (int channel = 0; channel < head_dim_; ++channel) {
        output[channel] += weight * state[channel];
      }
    }
    for (float& value : output) {
      value = total == 0 ? 0 : value / total;
    }
    return peak + std::log(total);
  }

  device::Table<MergeRun> runs_;
  ElementType type_;
  int head_dim_;
};

void fill_with_nan(const Tensor& tensor) {
  const std::int64_t size = element_bytes(tensor.type);
  for (std::int64_t row = 0; row < tensor.batch() * tensor.tokens() * tensor.heads(); ++row) {
    const std::int64_t token = row / tensor.heads();
    std::byte* first =
        row_address(tensor, token / tensor.tokens(), token % tensor.tokens(), row % tensor.heads());
    for (std::int64_t channel = 0; channel < tensor.channels(); ++channel) {
      // All ones is a NaN in every floating-point type.
      std::memset(first + channel * tensor.strides[3] * size, 0xFF, size);
    }
  }
}

class CpuRowKernels final : public RowKernels {
 public:
  std::unique_ptr<RowLaunch> prepare_pack(const std::vector<PackRun>& runs, PackDirection direction,
                                          device::Tables& tables) const override {
    return std::make_unique<Pack>(tables.add(runs), direction);
  }

  std::unique_ptr<RowLaunch> prepare_merge(const std::vector<MergeRun>& runs, ElementType type,
                                           int head_dim, device::Tables& tables) const override {
    return std::make_unique<Merge>(tables.add(runs), type, head_dim);
  }

  void spoil_if(const std::uint64_t* condition, const std::array<Tensor, 4>& tensors,
                device::Queue& /*queue*/) const override {
    if (__atomic_load_n(condition, __ATOMIC_ACQUIRE) != 0) {
      std::ranges::for_each(tensors, fill_with_nan);
    }
  }
};

}  // namespace

std::unique_ptr<RowKernels> make_cpu_row_kernels() { return std::make_unique<CpuRowKernels>(); }

}  // namespace seqweave::kernels
