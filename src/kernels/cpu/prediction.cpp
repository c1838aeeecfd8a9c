#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/elements.hpp"
#include "base/pooling.hpp"
#include "kernels/backends.hpp"

namespace seqweave::kernels {
namespace {

std::int64_t element_at(const Tensor& tensor, int plane, std::int64_t token, std::int64_t channel) {
  return plane / tensor.heads() * tensor.strides[0] + token * tensor.strides[1] +
         plane % tensor.heads() * tensor.strides[2] + channel * tensor.strides[3];
}

std::uint8_t& flag_at(const Tensor& flags, int plane, std::int64_t row, std::int64_t column) {
  return static_cast<std::uint8_t*>(flags.data)[element_at(flags, plane, row, column)];
}

class Pool final : public RowLaunch {
 public:
  Pool(device::Table<PoolRun> runs, int valid_tensor)
      : runs_(std::move(runs)), valid_tensor_(valid_tensor) {}

  void run(const RowMemory& memory, device::Queue& /*queue*/) override {
    for (const PoolRun& run : runs_.entries()) {
      const Tensor& tensor = memory.tensors.at(run.tensor).tensor;
      const std::int64_t channels = tensor.channels();
      for (int plane = 0; plane < tensor.batch() * tensor.heads(); ++plane) {
        const std::vector<std::int64_t> sums = add_up(memory, run, plane);
        std::byte* const entries = memory.arena + run.offset;
        if (run.whole != 0) {
          auto* means = reinterpret_cast<float*>(entries + plane * mean_entry_bytes(channels));
          std::transform(sums.begin(), sums.end() - 1, means,
                         [&](std::int64_t sum) { return mean_of(sum, sums.back()); });
        } else {
          std::ranges::copy(
              sums, reinterpret_cast<std::int64_t*>(entries + plane * sum_entry_bytes(channels)));
        }
      }
    }
  }

 private:
  /// The sum of each channel, then the count.
  std::vector<std::int64_t> add_up(const RowMemory& memory, const PoolRun& run, int plane) const {
    const auto& [tensor, row_order] = memory.tensors.at(run.tensor);
    const Tensor& valid = memory.tensors.at(valid_tensor_).tensor;
    const std::int64_t together = tensor.strides[3] == 1 ? tensor.channels() : 1;
    std::vector<std::int64_t> sums(tensor.channels() + 1);
    std::vector<float> values(tensor.channels());
    for (std::int32_t row = run.first_row; row < run.first_row + run.rows; ++row) {
      const std::int64_t token = row_order != nullptr ? row_order[row] : row;
      if (valid.data != nullptr && flag_at(valid, plane / tensor.heads(), token, 0) == 0) {
        continue;
      }
      for (std::int64_t channel = 0; channel < tensor.channels(); channel += together) {
        load_floats(tensor.type, tensor.data, element_at(tensor, plane, token, channel), together,
                    &values[channel]);
      }
      for (std::size_t channel = 0; channel < values.size(); ++channel) {
        sums[channel] += to_fixed_point(values[channel]);
      }
      ++sums.back();
    }
    return sums;
  }

  device::Table<PoolRun> runs_;
  int valid_tensor_;
};

class Choice final : public RowLaunch {
 public:
  Choice(const ChoiceWork& work, device::Tables& tables)
      : shape_(work.shape), blocks_(tables.add(work.blocks)), sums_(tables.add(work.sums)) {}

  void run(const RowMemory& memory, device::Queue& /*queue*/) override {
    const Tensor& keep = memory.tensors.at(shape_.keep_tensor).tensor;
    auto* const means = reinterpret_cast<float*>(memory.arena + shape_.means);
    std::vector<float> scores(shape_.key_blocks);
    for (int plane = 0; plane < shape_.planes; ++plane) {
      for (std::int64_t block = 0; block < blocks_.size(); ++block) {
        find_mean(memory.arena, blocks_.data()[block], plane, means + block * shape_.head_dim);
      }
      for (int row = 0; row < shape_.query_blocks; ++row) {
        const float* const query = means + (shape_.key_blocks + row) * shape_.head_dim;
        for (int block = 0; block < shape_.key_blocks; ++block) {
          scores[block] = memory.scale * std::inner_product(query, query + shape_.head_dim,
                                                            means + block * shape_.head_dim, 0.0F);
          flag_at(keep, plane, row, block) = 0;
        }
        for (const int block : best_blocks(scores)) {
          flag_at(keep, plane, row, block) = 1;
        }
      }
    }
  }

 private:
  void find_mean(const std::byte* arena, const BlockSummary& summary, int plane,
                 float* mean) const {
    const int channels = shape_.head_dim;
    if (summary.mean >= 0) {
      std::copy_n(reinterpret_cast<const float*>(arena + summary.mean) + plane * channels, channels,
                  mean);
      return;
    }
    std::vector<std::int64_t> sums(channels + 1);
    for (int part = summary.sums_begin; part < summary.sums_end; ++part) {
      const auto* entry = reinterpret_cast<const std::int64_t*>(arena + sums_.data()[part] +
                                                                plane * sum_entry_bytes(channels));
      std::transform(sums.begin(), sums.end(), entry, sums.begin(), std::plus());
    }
    std::transform(sums.begin(), sums.end() - 1, mean,
                   [&](std::int64_t sum) { return mean_of(sum, sums.back()); });
  }

  std::vector<int> best_blocks(const std::vector<float>& scores) const {
    std::vector<int> blocks(scores.size());
    std::iota(blocks.begin(), blocks.end(), 0);
    std::erase_if(blocks, [&](int block) { return std::isnan(scores[block]); });
    std::ranges::stable_sort(blocks, std::greater{}, [&](int block) { return scores[block]; });
    std::vector<std::uint64_t> weight_before = {0};
    for (const int block : blocks) {
      const bool by_mass = shape_.rule == Predictor::Rule::TopP;
      const float weight = by_mass ? kFullWeight * std::exp(scores[block] - scores[blocks[0]]) : 1;
      weight_before.push_back(weight_before.back() +
                              static_cast<std::uint64_t>(std::fmax(weight, 1.0F)));
    }
    const std::uint64_t target = target_weight(shape_, weight_before.back());
    blocks.resize(std::ranges::lower_bound(weight_before, target) - weight_before.begin());
    return blocks;
  }

  ChoiceShape shape_;
  device::Table<BlockSummary> blocks_;
  device::Table<std::int64_t> sums_;
};

class CpuPredictionKernels final : public PredictionKernels {
 public:
  std::unique_ptr<RowLaunch> prepare_pool(const std::vector<PoolRun>& runs, int valid_tensor,
                                          device::Tables& tables) const override {
    return std::make_unique<Pool>(tables.add(runs), valid_tensor);
  }

  std::unique_ptr<RowLaunch> prepare_choice(const ChoiceWork& work,
                                            device::Tables& tables) const override {
    return std::make_unique<Choice>(work, tables);
  }

  void find_needs(const Tensor& keep, std::uint8_t* needs,
                  device::Queue& /*queue*/) const override {
    for (int plane = 0; plane < keep.batch() * keep.heads(); ++plane) {
      for (std::int64_t block = 0; block < keep.channels(); ++block, ++needs) {
        *needs = 0;
        for (std::int64_t row = 0; row < keep.tokens() && *needs == 0; ++row) {
          *needs = flag_at(keep, plane, row, block);
        }
      }
    }
  }
};

}  // namespace

std::unique_ptr<PredictionKernels> make_cpu_prediction_kernels() {
  return std::make_unique<CpuPredictionKernels>();
}

}  // namespace seqweave::kernels
