#include "cli/rounding.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/elements.hpp"
#include "base/threads.hpp"

namespace seqweave::cli {
namespace {

using Indices = std::span<const std::int32_t>;

/// To the nearest number of float8 E4M3, for magnitudes up to its largest.
float round_to_float8(float value) {
  const auto power = std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) & 0x7F800000U);
  // Beside this, a float's last place is an eighth of the power.
  const float large = std::max(power, 0x1p-6F) * 0x1.8p20F;
  return (value + large) - large;
}

std::vector<float> find_centre(const HostTensor& tensor, const Sequence& sequence, Indices tokens,
                               std::int64_t batch, std::int64_t head) {
  constexpr std::size_t kSamples = 64;
  std::vector<float> values(tensor.view().channels());
  std::vector<double> sums(values.size());
  std::vector<int> counts(values.size());
  for (std::size_t sample = 0; sample < kSamples; ++sample) {
    const std::int32_t token = tokens[sample * tokens.size() / kSamples];
    tensor.load_row(batch, token, head, values.data());
    for (std::size_t channel = 0; channel < values.size(); ++channel) {
      if (sequence.is_valid(batch, token) && std::isfinite(values[channel])) {
        sums[channel] += values[channel];
        ++counts[channel];
      }
    }
  }
  std::ranges::transform(sums, counts, values.begin(), [](double sum, int count) {
    return static_cast<float>(sum / std::max(count, 1));
  });
  return values;
}

void round_row(std::vector<float>& values, const std::vector<float>& centre) {
  constexpr float kLargestFloat8 = 448;
  float scale = std::numeric_limits<float>::min();
  for (std::size_t channel = 0; channel < values.size(); ++channel) {
    scale = std::max(scale, std::abs(values[channel] - centre[channel]) / kLargestFloat8);
  }
  std::ranges::transform(values, centre, values.begin(), [&](float value, float middle) {
    return middle + scale * round_to_float8((value - middle) / scale);
  });
}

HostTensor round_tensor(const HostTensor& tensor, const Sequence& sequence,
                        const Placement& placement) {
  const Tensor& view = tensor.view();
  const HostTensor rounded(view.type, view.shape);
  run_on_threads(placement.ranks(), [&](int rank) {
    const Indices tokens = placement.indices(rank);
    std::vector<float> values(view.channels());
    for (std::int64_t plane = 0; plane < view.batch() * view.heads() && !tokens.empty(); ++plane) {
      const std::int64_t batch = plane / view.heads();
      const std::int64_t head = plane % view.heads();
      const std::vector<float> centre = find_centre(tensor, sequence, tokens, batch, head);
      for (const std::int32_t token : tokens) {
        tensor.load_row(batch, token, head, values.data());
        round_row(values, centre);
        store_floats(view.type, rounded.token(batch, token).data(), head * view.channels(),
                     view.channels(), values.data());
      }
    }
  });
  return rounded;
}

}  // namespace

Sequence round_to_wire(const Sequence& sequence, const Placement& placement) {
  return {round_tensor(sequence.query, sequence, placement),
          round_tensor(sequence.key, sequence, placement),
          round_tensor(sequence.value, sequence, placement), sequence.valid};
}

}  // namespace seqweave::cli
