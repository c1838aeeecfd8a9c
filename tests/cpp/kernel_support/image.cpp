#include "kernel_support/image.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <random>
#include <set>
#include <utility>

#include "base/elements.hpp"

namespace seqweave::kernels::test {
namespace {

/// Just inside the range of float16.
constexpr float kHuge = 60000.0F;

/// What the runs name of one set.
struct Extents {
  std::int64_t batch = 1;
  std::int64_t heads = 1;
  std::int64_t query_rows = 0;
  std::int64_t key_rows = 0;
  std::int64_t output_rows = 0;
  std::int64_t lse_rows = 0;
};

void extend(std::int64_t& extent, std::int64_t end) { extent = std::max(extent, end); }

Extents measure(const Scenario& scenario, int set) {
  Extents extents;
  for (const AttentionWork& work : scenario.launches()) {
    for (const QueryRun& run : work.queries) {
      extend(extents.batch, run.batch + 1);
      extend(extents.heads, run.head + 1);
      if (run.query_set == set) {
        extend(extents.query_rows, run.query_row + run.rows);
      }
      if (run.output_set == set && run.state_out == kNone) {
        extend(extents.output_rows, run.output_row + run.rows);
      }
      if (run.output_set == set && run.lse_row != kNone) {
        extend(extents.lse_rows, run.lse_row + run.rows);
      }
    }
    for (const KeyRun& run : work.keys) {
      if (run.set == set) {
        extend(extents.key_rows, std::max(run.key_row, run.value_row) + run.rows);
      }
    }
  }
  return extents;
}

/// Adds a packed tensor in a buffer of its own, with all bits set: NaN in every type.
View add_packed(Image& image, std::string name, ElementType type,
                const std::array<std::int64_t, 4>& shape) {
  const std::int64_t bytes = shape[0] * shape[1] * shape[2] * shape[3] * element_bytes(type);
  if (bytes == 0) {
    return {};
  }
  image.buffers.push_back({std::move(name), type, std::vector(bytes, std::byte{0xFF})});
  return {.first = {.buffer = static_cast<int>(image.buffers.size()) - 1},
          .shape = shape,
          .strides = Tensor::packed(nullptr, type, {}, shape).strides};
}

View swap_tokens_and_heads(View view) {
  std::swap(view.shape[1], view.shape[2]);
  std::swap(view.strides[1], view.strides[2]);
  return view;
}

ViewSet add_strided_set(Image& image, const Scenario& scenario) {
  constexpr int kGapChannels = 8;
  const auto [batch, heads, query_rows, key_rows, output_rows, lse_rows] =
      measure(scenario, kStridedSet);
  const std::int64_t channels = scenario.head_dim();
  const View fused = add_packed(image, "set 0 query|key|value", scenario.type(),
                                {batch, std::max(query_rows, key_rows), 3 * heads, channels});
  const auto third = [&fused](int index, std::int64_t rows) {
    View view = fused;
    view.shape[1] = rows;
    view.shape[2] /= 3;
    view.first.element = index * view.shape[2] * view.strides[2];
    return rows == 0 ? View{} : view;
  };
  View output =
      swap_tokens_and_heads(add_packed(image, "set 0 output", scenario.type(),
                                       {batch, heads, output_rows, channels + kGapChannels}));
  output.shape[3] = channels;
  return {.query = third(0, query_rows),
          .key = third(1, key_rows),
          .value = third(2, key_rows),
          .output = output,
          .lse = swap_tokens_and_heads(
              add_packed(image, "set 0 lse", ElementType::Float32, {batch, heads, lse_rows, 1}))};
}

ViewSet add_packed_set(Image& image, const Scenario& scenario) {
  const Extents extents = measure(scenario, kPackedSet);
  const auto add = [&](const char* role, std::int64_t rows) {
    return add_packed(image, fmt::format("set 1 {}", role), scenario.type(),
                      {extents.batch, rows, extents.heads, scenario.head_dim()});
  };
  return {.query = add("query", extents.query_rows),
          .key = add("key", extents.key_rows),
          .value = add("value", extents.key_rows),
          .output = add("output", extents.output_rows),
          .lse = add_packed(image, "set 1 lse", ElementType::Float32,
                            {extents.batch, extents.lse_rows, extents.heads, 1})};
}

ViewSet add_flat_set(Image& image, const Scenario& scenario) {
  const Extents extents = measure(scenario, kFlatSet);
  const std::int64_t rows = std::max({extents.query_rows, extents.key_rows, extents.output_rows});
  const View all = add_packed(image, "set 2", scenario.type(), {1, rows, 1, scenario.head_dim()});
  return {.query = all,
          .key = all,
          .value = all,
          .output = all,
          .lse = add_packed(image, "set 2 lse", ElementType::Float32, {1, extents.lse_rows, 1, 1})};
}

/// Gives each input row its values, once however many runs name it.
class InputWriter {
 public:
  InputWriter(Image& image, const Scenario& scenario)
      : image_(image), scenario_(scenario), channels_(scenario.head_dim()) {}

  void write_queries(const QueryRun& run) {
    const View& query = image_.sets[run.query_set].query;
    for (int row = 0; row < run.rows; ++row) {
      write_row(query.row(run, run.query_row + row), scenario_.query_deviation, true);
    }
  }

  void write_keys(const QueryRun& run, const KeyRun& keys) {
    const ViewSet& set = image_.sets[keys.set];
    for (int row = 0; row < keys.rows; ++row) {
      const bool valid = scenario_.is_valid(keys, row);
      write_row(set.key.row(run, keys.key_row + row), scenario_.key_deviation, valid);
      write_row(set.value.row(run, keys.value_row + row), scenario_.value_deviation, valid);
    }
  }

 private:
  void write_row(Location row, float deviation, bool valid) {
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    constexpr std::array kPoisons = {std::numeric_limits<float>::quiet_NaN(), kInfinity, -kInfinity,
                                     kHuge};
    if (!written_.emplace(row.buffer, row.element).second) {
      return;
    }
    if (valid) {
      for (float& channel : channels_) {
        channel = std::clamp(deviation * normal_(random_), -kHuge, kHuge);
      }
    } else {
      std::ranges::fill(channels_, kPoisons[random_() % kPoisons.size()]);
    }
    Buffer& buffer = image_.buffers[row.buffer];
    store_floats(buffer.type, buffer.bytes.data(), row.element, std::ssize(channels_),
                 channels_.data());
  }

  Image& image_;
  const Scenario& scenario_;
  std::vector<float> channels_;
  std::set<std::pair<int, std::int64_t>> written_;
  std::minstd_rand random_;
  std::normal_distribution<float> normal_;
};

}  // namespace

Location View::row(const QueryRun& run, std::int64_t token) const {
  const std::int64_t batch = shape[0] == 1 ? 0 : run.batch;
  const std::int64_t head = shape[2] == 1 ? 0 : run.head;
  return {first.buffer,
          first.element + batch * strides[0] + token * strides[1] + head * strides[2]};
}

Image::Image(const Scenario& scenario) : scale(scenario.scale) {
  sets[kStridedSet] = add_strided_set(*this, scenario);
  sets[kPackedSet] = add_packed_set(*this, scenario);
  sets[kFlatSet] = add_flat_set(*this, scenario);
  states_buffer =
      add_packed(*this, "states", ElementType::Float32, {1, 1, 1, scenario.state_floats()})
          .first.buffer;
  flags_buffer =
      add_packed(*this, "valid", ElementType::Bool, {1, 1, 1, std::ssize(scenario.flags())})
          .first.buffer;
  if (flags_buffer != kNone) {
    std::ranges::copy(std::as_bytes(std::span(scenario.flags())),
                      buffers[flags_buffer].bytes.begin());
  }

  InputWriter writer(*this, scenario);
  for (const AttentionWork& work : scenario.launches()) {
    for (const QueryRun& run : work.queries) {
      writer.write_queries(run);
      for (int index = run.keys_begin; index < run.keys_end; ++index) {
        writer.write_keys(run, work.keys[index]);
      }
    }
  }
}

std::vector<float> Image::read(Location first, int count) const {
  const Buffer& buffer = buffers[first.buffer];
  std::vector<float> values(count);
  load_floats(buffer.type, buffer.bytes.data(), first.element, count, values.data());
  return values;
}

AttentionTensors Image::tensors(const std::vector<device::Memory>& copies, Device device) const {
  const auto address = [&](int buffer) { return buffer == kNone ? nullptr : copies[buffer].get(); };
  const auto tensor = [&](const View& view) -> Tensor {
    if (view.first.buffer == kNone) {
      return {};
    }
    const ElementType type = buffers[view.first.buffer].type;
    return {.data = address(view.first.buffer) + view.first.element * element_bytes(type),
            .type = type,
            .device = device,
            .shape = view.shape,
            .strides = view.strides};
  };
  AttentionTensors result{.states = reinterpret_cast<float*>(address(states_buffer)),
                          .valid = reinterpret_cast<const std::uint8_t*>(address(flags_buffer)),
                          .scale = scale};
  std::ranges::transform(sets, result.sets.begin(), [&](const ViewSet& set) {
    return TensorSet{tensor(set.query), tensor(set.key), tensor(set.value), tensor(set.output),
                     tensor(set.lse)};
  });
  return result;
}

}  // namespace seqweave::kernels::test
