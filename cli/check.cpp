#include "cli/check.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <thread>

#include "base/elements.hpp"
#include "base/threads.hpp"
#include "cli/rounding.hpp"

namespace seqweave::cli {
namespace {

struct Row {
  std::int64_t batch;
  std::int64_t head;
  std::int64_t token;  ///< The text follows the video.
};

struct Key {
  const Sequence* sequence;
  std::int64_t token;
};

/// `text` may be null for a row of the video.
std::vector<float> row_of(const HostTensor& video, const HostTensor* text, Row row) {
  const std::int64_t tokens = video.view().tokens();
  std::vector<float> values(video.view().channels());
  if (row.token < tokens) {
    video.load_row(row.batch, row.token, row.head, values.data());
  } else {
    text->load_row(row.batch, row.token - tokens, row.head, values.data());
  }
  return values;
}

std::vector<Key> keys_of(const Workload& workload, Row row) {
  const std::int64_t video_tokens = workload.video.query.view().tokens();
  std::vector<Key> keys;
  const auto add = [&](const Sequence& sequence, bool masked) {
    for (std::int64_t token = 0; token < sequence.key.view().tokens(); ++token) {
      if (sequence.is_valid(row.batch, token) &&
          (!masked || workload.mask.keeps(row.batch, row.head, row.token, token))) {
        keys.push_back({&sequence, token});
      }
    }
  };
  add(workload.video, row.token < video_tokens);
  if (workload.text) {
    add(*workload.text, false);
  }
  return keys;
}

/// Textbook attention in `Real`, with scores, probabilities and output passed through `round`.
template <class Real, class Round>
std::vector<Real> attend(const Workload& workload, Row row, const Round& round) {
  const std::vector<float> query =
      row_of(workload.video.query, workload.text ? &workload.text->query : nullptr, row);
  const std::vector<Key> keys = keys_of(workload, row);
  std::vector<float> other(query.size());
  std::vector<Real> weights;
  Real peak = std::numeric_limits<Real>::lowest();
  for (const Key& key : keys) {
    key.sequence->key.load_row(row.batch, key.token, row.head, other.data());
    const Real product = std::inner_product(query.begin(), query.end(), other.begin(), Real{0},
                                            std::plus<Real>(), std::multiplies<Real>());
    weights.push_back(round(product / std::sqrt(static_cast<Real>(query.size()))));
    peak = std::max(peak, weights.back());
  }
  Real total = 0;
  for (Real& weight : weights) {
    weight = std::exp(weight - peak);
    total += weight;
  }
  std::vector<Real> output(query.size());
  for (std::size_t index = 0; index < keys.size(); ++index) {
    keys[index].sequence->value.load_row(row.batch, keys[index].token, row.head, other.data());
    const Real probability = round(weights[index] / total);
    for (std::size_t channel = 0; channel < output.size(); ++channel) {
      output[channel] += probability * other[channel];
    }
  }
  std::ranges::transform(output, output.begin(), round);
  return output;
}

/// `sent` is the workload as the wire carries it.
void compare(const Workload& workload, const Workload& sent, const Outcome& outcome, Row row,
             Accuracy& accuracy) {
  const Tensor& video = workload.video.query.view();
  const std::vector<float> answer = row_of(outcome.output, outcome.text_outputs.data(), row);
  const auto exact = attend<double>(workload, row, std::identity());
  const auto plain = attend<float>(sent, row, [&](float value) {
    std::uint32_t element = 0;
    store_floats(video.type, &element, 0, 1, &value);
    load_floats(video.type, &element, 0, 1, &value);
    return value;
  });
  for (std::size_t channel = 0; channel < exact.size(); ++channel) {
    accuracy.error = std::max(accuracy.error, std::abs(answer[channel] - exact[channel]));
    accuracy.tolerance =
        std::max(accuracy.tolerance, 2 * std::abs(plain[channel] - exact[channel]));
  }
}

std::vector<Row> sample_rows(const Workload& workload, std::int64_t count, std::uint64_t seed) {
  const Tensor& video = workload.video.query.view();
  const std::int64_t planes = video.batch() * video.heads();
  const std::int64_t text_tokens = workload.text ? workload.text->query.view().tokens() : 0;
  const std::int64_t tokens = video.tokens() + text_tokens;
  const bool all = count >= planes * tokens;
  std::mt19937_64 generator(seed);
  std::vector<Row> rows;
  for (std::int64_t index = 0; index < std::min(count, planes * tokens); ++index) {
    const auto random = static_cast<std::int64_t>(generator() >> 1U);
    const std::int64_t lap = index / planes;
    // Each lap visits every head, and the second is of text rows.
    const std::int64_t sampled =
        lap == 1 && text_tokens > 0 ? video.tokens() + random % text_tokens : random % tokens;
    rows.push_back({index % planes / video.heads(), index % video.heads(), all ? lap : sampled});
  }
  return rows;
}

std::int64_t count_non_finite(const HostTensor& tensor, int part, int parts) {
  const Tensor& view = tensor.view();
  std::vector<float> values(view.strides[1]);
  std::int64_t count = 0;
  for (std::int64_t token = part; token < view.batch() * view.tokens(); token += parts) {
    load_floats(view.type, view.data, token * view.strides[1], view.strides[1], values.data());
    count += std::ranges::count_if(values, [](float value) { return !std::isfinite(value); });
  }
  return count;
}

}  // namespace

Accuracy check_outcome(const Workload& workload, const Outcome& outcome,
                       const RunOptions& options) {
  const std::vector<Row> sample = sample_rows(workload, options.check_rows, options.seed);
  Workload sent = workload;
  if (options.wire) {
    sent.video = round_to_wire(workload.video, outcome.placement);
  }
  const int threads = static_cast<int>(std::clamp(std::thread::hardware_concurrency(), 1U, 32U));
  std::vector<Accuracy> parts(threads);
  run_on_threads(threads, [&](int thread) {
    for (std::size_t index = thread; index < sample.size(); index += threads) {
      compare(workload, sent, outcome, sample[index], parts[thread]);
    }
    parts[thread].non_finite = count_non_finite(outcome.output, thread, threads);
  });
  Accuracy accuracy = {.rows = std::ssize(sample)};
  for (const Accuracy& part : parts) {
    accuracy.error = std::max(accuracy.error, part.error);
    accuracy.tolerance = std::max(accuracy.tolerance, part.tolerance);
    accuracy.non_finite += part.non_finite;
  }
  if (workload.text) {
    const HostTensor& first = outcome.text_outputs.front();
    accuracy.non_finite += count_non_finite(first, 0, 1);
    accuracy.text_agrees = std::ranges::all_of(outcome.text_outputs, [&](const HostTensor& other) {
      return std::ranges::equal(other.bytes(), first.bytes());
    });
  }
  return accuracy;
}

}  // namespace seqweave::cli
