#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/elements.hpp"
#include "base/limits.hpp"
#include "kernels/backends.hpp"

namespace seqweave::kernels {
namespace {

using Channels = std::array<float, kMaxHeadDim>;

constexpr unsigned kSignBit = 0x80;
constexpr unsigned kNanCode = 0x7F;
/// Below 2^-6, codes count units of 2^-9. From there on, each eight double the unit.
constexpr int kLeastUnitExponent = -9;

std::uint8_t to_code(float value) {
  const float magnitude = std::min(std::abs(value), kLargestCode);
  if (std::isnan(value)) {
    return kNanCode;
  }
  const int unit = std::ilogb(std::max(magnitude, 0x1p-6F)) - 3;
  const auto units = static_cast<unsigned>(std::nearbyint(std::ldexp(magnitude, -unit)));
  return (std::signbit(value) ? kSignBit : 0) | (8 * (unit - kLeastUnitExponent) + units);
}

float from_code(std::uint8_t code) {
  const int bits = code & kNanCode;
  const int doublings = std::max(bits / 8 - 1, 0);
  const float magnitude = bits == kNanCode ? std::numeric_limits<float>::quiet_NaN()
                                           : std::ldexp(static_cast<float>(bits - 8 * doublings),
                                                        kLeastUnitExponent + doublings);
  return (code & kSignBit) != 0 ? -magnitude : magnitude;
}

std::int64_t first_element(const RowTensor& rows, std::int64_t batch, std::int64_t row,
                           std::int64_t head) {
  const std::int64_t token = rows.row_order != nullptr ? rows.row_order[row] : row;
  const auto& strides = rows.tensor.strides;
  return batch * strides[0] + token * strides[1] + head * strides[2];
}

Channels read_row(const RowTensor& rows, std::int64_t batch, std::int64_t row, std::int64_t head) {
  const Tensor& tensor = rows.tensor;
  const std::int64_t first = first_element(rows, batch, row, head);
  Channels values{};
  for (std::int64_t channel = 0; channel < tensor.channels(); ++channel) {
    load_floats(tensor.type, tensor.data, first + channel * tensor.strides[3], 1, &values[channel]);
  }
  return values;
}

class Centres final : public RowLaunch {
 public:
  explicit Centres(std::int64_t offset_bytes) : offset_bytes_(offset_bytes) {}

  void run(const RowMemory& memory, device::Queue& /*queue*/) override {
    const Tensor& query = memory.tensors[0].tensor;
    const std::int64_t planes = query.batch() * query.heads();
    for (std::int64_t index = 0; index < kCodedTensors * planes; ++index) {
      const Channels centre = find(memory.tensors.at(index / planes), memory.tensors[kCodedTensors],
                                   index % planes / query.heads(), index % query.heads());
      store_floats(query.type, memory.arena + offset_bytes_, index * query.channels(),
                   query.channels(), centre.data());
    }
  }

 private:
  static Channels find(const RowTensor& rows, const RowTensor& valid, std::int64_t batch,
                       std::int64_t head) {
    const auto* const flags = static_cast<const std::uint8_t*>(valid.tensor.data);
    Channels sums{};
    Channels counts{};
    for (int sample = 0; sample < kCentreSamples; ++sample) {
      const std::int64_t row = sample * rows.tensor.tokens() / kCentreSamples;
      if (flags != nullptr && flags[first_element(valid, batch, row, 0)] == 0) {
        continue;
      }
      const Channels values = read_row(rows, batch, row, head);
      for (std::size_t channel = 0; channel < values.size(); ++channel) {
        if (std::isfinite(values[channel])) {
          sums[channel] += values[channel] / kCentreSamples;
          counts[channel] += 1.0F / kCentreSamples;
        }
      }
    }
    std::ranges::transform(sums, counts, sums.begin(),
                           [](float sum, float count) { return count > 0 ? sum / count : 0; });
    return sums;
  }

  std::int64_t offset_bytes_;
};

class Code final : public RowLaunch {
 public:
  Code(device::Table<CodeRun> runs, CodeDirection direction, ElementType type, int head_dim)
      : runs_(std::move(runs)), direction_(direction), type_(type), head_dim_(head_dim) {}

  void run(const RowMemory& memory, device::Queue& /*queue*/) override {
    for (const auto& [plain, coded_offset_bytes, centre_offset_bytes] : runs_.entries()) {
      Channels centre{};
      load_floats(type_, memory.arena + centre_offset_bytes, 0, head_dim_, centre.data());
      auto* coded = reinterpret_cast<std::uint8_t*>(memory.arena + coded_offset_bytes);
      for (std::int64_t row = 0; row < plain.rows; ++row, coded += head_dim_ + kCodedExtraBytes) {
        if (direction_ == CodeDirection::Encode) {
          encode(read_row(memory.tensors.at(plain.tensor), plain.batch, plain.first_row + row,
                          plain.head),
                 centre, coded);
        } else {
          store_floats(type_, memory.arena + plain.arena_offset_bytes, row * head_dim_, head_dim_,
                       decode(coded, centre).data());
        }
      }
    }
  }

 private:
  void encode(Channels values, const Channels& centre, std::uint8_t* coded) const {
    float scale = std::numeric_limits<float>::min();
    for (int channel = 0; channel < head_dim_; ++channel) {
      values[channel] -= centre[channel];
      scale = std::max(scale, std::abs(values[channel]) / kLargestCode);
    }
    for (int channel = 0; channel < head_dim_; ++channel) {
      coded[channel] = to_code(values[channel] / scale);
    }
    std::memcpy(coded + head_dim_, &scale, sizeof(scale));
  }

  Channels decode(const std::uint8_t* coded, Channels values) const {
    // Rounding must not take a finite value out of its type's range.
    const float largest =
        type_ == ElementType::Float16 ? kLargestFloat16 : std::numeric_limits<float>::infinity();
    float scale = 0;
    std::memcpy(&scale, coded + head_dim_, sizeof(scale));
    for (int channel = 0; channel < head_dim_; ++channel) {
      values[channel] =
          std::clamp(values[channel] + scale * from_code(coded[channel]), -largest, largest);
    }
    return values;
  }

  device::Table<CodeRun> runs_;
  CodeDirection direction_;
  ElementType type_;
  int head_dim_;
};

class CpuWireKernels final : public WireKernels {
 public:
  std::unique_ptr<RowLaunch> prepare_centres(std::int64_t offset_bytes) const override {
    return std::make_unique<Centres>(offset_bytes);
  }

  std::unique_ptr<RowLaunch> prepare_code(const std::vector<CodeRun>& runs, CodeDirection direction,
                                          ElementType type, int head_dim,
                                          device::Tables& tables) const override {
    return std::make_unique<Code>(tables.add(runs), direction, type, head_dim);
  }
};

}  // namespace

std::unique_ptr<WireKernels> make_cpu_wire_kernels() { return std::make_unique<CpuWireKernels>(); }

}  // namespace seqweave::kernels
