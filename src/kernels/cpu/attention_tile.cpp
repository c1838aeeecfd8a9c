#include "kernels/cpu/attention_tile.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "base/arithmetic.hpp"
#include "base/elements.hpp"

namespace seqweave::kernels::cpu {
namespace {

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

using Channels = std::array<float, kMaxHeadDim>;

std::int64_t first_element(const Tensor& tensor, const QueryRun& run, std::int64_t token) {
  const std::int64_t batch = tensor.batch() == 1 ? 0 : run.batch;
  const std::int64_t head = tensor.heads() == 1 ? 0 : run.head;
  return batch * tensor.strides[0] + token * tensor.strides[1] + head * tensor.strides[2];
}

/// How a query's earlier state and its unnormalised new output add up.
struct Blend {
  float lse;
  float earlier_weight;
  float new_weight;
};

/// `new_sum` is the sum of the new weights, relative to the score `new_maximum`.
Blend blend(double earlier_lse, double new_maximum, double new_sum) {
  const double maximum = std::max(earlier_lse, new_maximum);
  if (maximum == kMinusInfinity && new_sum == 0) {
    return {kMinusInfinity, 0, 0};
  }
  const double earlier_weight = std::exp(earlier_lse - maximum);
  const double new_weight = std::exp(new_maximum - maximum);
  const double sum = earlier_weight + new_weight * new_sum;
  return {static_cast<float>(maximum + std::log(sum)), static_cast<float>(earlier_weight / sum),
          static_cast<float>(new_weight / sum)};
}

}  // namespace

TileWorker::TileWorker(const Work& work, const AttentionTensors& tensors, const Variant& variant)
    : work_(work),
      tensors_(tensors),
      variant_(variant),
      scratch_(std::make_unique_for_overwrite<Scratch>()) {}

void TileWorker::compute(const Tile& tile) {
  start(tile);
  attend(tile.run, static_cast<int>(ceil_div(tile.rows, variant_.lanes)));
  for (int row = 0; row < tile.rows; ++row) {
    finish(tile, row);
  }
}

int TileWorker::lane_offset(int row) const {
  const int lane = row % variant_.lanes;
  return (row - lane) * work_.head_dim + lane;
}

void TileWorker::start(const Tile& tile) {
  const QueryRun& run = tile.run;
  const std::int64_t padded_rows = round_up(tile.rows, variant_.lanes);
  std::fill_n(scratch_->queries.begin(), padded_rows * work_.head_dim, 0.0F);
  std::fill_n(scratch_->outputs.begin(), padded_rows * work_.head_dim, 0.0F);
  std::fill_n(scratch_->maxima.begin(), padded_rows, kMinusInfinity);
  std::fill_n(scratch_->sums.begin(), padded_rows, 0.0F);

  const Tensor& query = tensors_.sets[run.query_set].query;
  for (int row = 0; row < tile.rows; ++row) {
    Channels channels;
    load_floats(work_.type, query.data,
                first_element(query, run, run.query_row + tile.first_row + row), work_.head_dim,
                channels.data());
    const int offset = lane_offset(row);
    for (int channel = 0; channel < work_.head_dim; ++channel) {
      scratch_->queries[offset + channel * variant_.lanes] = channels[channel];
    }
  }
}

void TileWorker::attend(const QueryRun& run, int groups) {
  BlockStep step{.head_dim = work_.head_dim,
                 .groups = groups,
                 .key_count = 0,
                 .log2_scale = static_cast<float>(tensors_.scale * std::numbers::log2e),
                 .keys = scratch_->keys.data(),
                 .values = scratch_->values.data(),
                 .queries = scratch_->queries.data(),
                 .maxima = scratch_->maxima.data(),
                 .sums = scratch_->sums.data(),
                 .outputs = scratch_->outputs.data()};
  // Only valid keys are copied, and blocks fill across runs, so the arithmetic needs no masks.
  for (int index = run.keys_begin; index < run.keys_end; ++index) {
    const KeyRun& keys = work_.keys[index];
    if (run.mask_row != kNone && keys.block != kNone &&
        tensors_.valid[run.mask_row + keys.block] == 0) {
      continue;
    }
    const TensorSet& set = tensors_.sets[keys.set];
    for (int row = 0; row < keys.rows; ++row) {
      if (keys.valid_index != kNone && tensors_.valid[keys.valid_index + row] == 0) {
        continue;
      }
      const int offset = step.key_count * kKeyStrideFloats;
      load_floats(work_.type, set.key.data, first_element(set.key, run, keys.key_row + row),
                  work_.head_dim, &scratch_->keys[offset]);
      load_floats(work_.type, set.value.data, first_element(set.value, run, keys.value_row + row),
                  work_.head_dim, &scratch_->values[offset]);
      if (++step.key_count == kBlockKeys) {
        variant_.attend_block(step);
        step.key_count = 0;
      }
    }
  }
  if (step.key_count > 0) {
    variant_.attend_block(step);
  }
}

void TileWorker::finish(const Tile& tile, int row) const {
  const QueryRun& run = tile.run;
  const int head_dim = work_.head_dim;
  const std::int64_t run_row = tile.first_row + row;
  const auto state_at = [&](std::int64_t first) {
    return first == kNone ? nullptr
                          : tensors_.states + first + run_row * (head_dim + kStateExtraFloats);
  };

  const float* earlier = state_at(run.state_in);
  const auto [lse, earlier_weight, new_weight] =
      blend(earlier == nullptr ? kMinusInfinity : earlier[head_dim],
            double{scratch_->maxima[row]} * tensors_.scale, scratch_->sums[row]);
  Channels output;
  const int offset = lane_offset(row);
  for (int channel = 0; channel < head_dim; ++channel) {
    output[channel] = new_weight * scratch_->outputs[offset + channel * variant_.lanes];
  }
  for (int channel = 0; earlier != nullptr && channel < head_dim; ++channel) {
    output[channel] += earlier_weight * earlier[channel];
  }

  if (float* state = state_at(run.state_out)) {
    std::copy_n(output.begin(), head_dim, state);
    state[head_dim] = lse;
    return;
  }
  const TensorSet& set = tensors_.sets[run.output_set];
  store_floats(work_.type, set.output.data,
               first_element(set.output, run, run.output_row + run_row), head_dim, output.data());
  if (run.lse_row != kNone) {
    static_cast<float*>(set.lse.data)[first_element(set.lse, run, run.lse_row + run_row)] = lse;
  }
}

}  // namespace seqweave::kernels::cpu
