#include "kernel_support/reference.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <map>
#include <mutex>
#include <thread>

#include "base/elements.hpp"

namespace seqweave::kernels::test {
namespace {

/// The valid keys of one run. Both layouts let the sums below vectorise without being reordered.
struct GatheredKeys {
  std::size_t count = 0;
  std::vector<float> keys;    ///< [channel, key]
  std::vector<float> values;  ///< [key, channel]
};

GatheredKeys gather(const Scenario& scenario, const Image& inputs, const QueryRun& run,
                    const std::vector<KeyRun>& list) {
  const int channels = scenario.head_dim();
  std::vector<std::vector<float>> keys;
  GatheredKeys gathered;
  for (const KeyRun& entry : list) {
    const ViewSet& set = inputs.sets[entry.set];
    for (int row = 0; row < entry.rows; ++row) {
      if (scenario.is_valid(entry, row)) {
        keys.push_back(inputs.read(set.key.row(run, entry.key_row + row), channels));
        const auto value = inputs.read(set.value.row(run, entry.value_row + row), channels);
        gathered.values.insert(gathered.values.end(), value.begin(), value.end());
      }
    }
  }
  gathered.count = keys.size();
  gathered.keys.reserve(gathered.values.size());
  for (int channel = 0; channel < channels; ++channel) {
    for (const std::vector<float>& key : keys) {
      gathered.keys.push_back(key[channel]);
    }
  }
  return gathered;
}

void round_to(ElementType type, std::vector<float>& values) {
  std::vector<std::byte> rounded(values.size() * element_bytes(type));
  store_floats(type, rounded.data(), 0, std::ssize(values), values.data());
  load_floats(type, rounded.data(), 0, std::ssize(values), values.data());
}

/// The sum of the rows of `matrix`, each times its weight.
template <class Real, class Weight>
std::vector<Real> weighted_sum(const std::vector<Weight>& weights,
                               const std::vector<float>& matrix) {
  const std::size_t columns = matrix.size() / weights.size();
  std::vector<Real> sums(columns);
  for (std::size_t row = 0; row < weights.size(); ++row) {
    const Real weight = weights[row];
    for (std::size_t column = 0; column < columns; ++column) {
      sums[column] += weight * matrix[row * columns + column];
    }
  }
  return sums;
}

template <class Real>
struct Softmax {
  std::vector<Real> probabilities;
  Real lse;
};

template <class Real>
Softmax<Real> softmax(const std::vector<float>& query, const GatheredKeys& keys, Real scale) {
  std::vector<Real> scores = weighted_sum<Real>(query, keys.keys);
  const Real largest = std::ranges::max(scores) * scale;
  Real sum = 0;
  for (Real& score : scores) {
    score = std::exp(score * scale - largest);
    sum += score;
  }
  for (Real& score : scores) {
    score /= sum;
  }
  return {std::move(scores), largest + std::log(sum)};
}

ExpectedRow attend_exactly(const Scenario& scenario, const std::vector<float>& query,
                           const GatheredKeys& keys) {
  const auto [probabilities, lse] = softmax<double>(query, keys, scenario.scale);
  ExpectedRow row{.output = weighted_sum<double>(probabilities, keys.values), .lse = lse};
  double squares = 0;
  for (const double probability : probabilities) {
    squares += probability * probability;
  }
  // The first term stands in where the values of a narrow head happen to cancel.
  row.magnitude = scenario.value_deviation * std::sqrt(squares);
  for (const double channel : row.output) {
    row.magnitude = std::max(row.magnitude, std::abs(channel));
  }
  return row;
}

struct Errors {
  double output = 0;
  double lse = 0;
};

void include_plain_error(const Scenario& scenario, const std::vector<float>& query,
                         const GatheredKeys& keys, const ExpectedRow& exact, Errors& errors) {
  auto [probabilities, lse] = softmax<float>(query, keys, scenario.scale);
  round_to(scenario.type(), probabilities);
  std::vector<float> output = weighted_sum<float>(probabilities, keys.values);
  round_to(scenario.type(), output);
  for (std::size_t channel = 0; channel < output.size(); ++channel) {
    const double error = std::abs(output[channel] - exact.output[channel]);
    errors.output = std::max(errors.output, error / exact.magnitude);
  }
  errors.lse = std::max(errors.lse, std::abs(lse - exact.lse));
}

/// A run with the keys of its own launch and of those that built its state.
struct Job {
  const QueryRun* run;
  std::vector<KeyRun> keys;
  ExpectedRun* expected;
};

std::vector<Job> list_jobs(const Scenario& scenario, Reference& reference) {
  std::vector<Job> jobs;
  std::map<std::int64_t, std::vector<KeyRun>> keys_of_state;
  reference.launches.reserve(scenario.launches().size());
  for (const AttentionWork& work : scenario.launches()) {
    ExpectedRun* expected = reference.launches.emplace_back(work.queries.size()).data();
    for (const QueryRun& run : work.queries) {
      std::vector<KeyRun> keys;
      if (run.state_in != kNone) {
        keys = keys_of_state.at(run.state_in);
      }
      keys.insert(keys.end(), work.keys.begin() + run.keys_begin, work.keys.begin() + run.keys_end);
      for (std::int64_t row = 0; run.state_out != kNone && row < run.rows; ++row) {
        keys_of_state[run.state_out + row * scenario.state_row_floats()] = keys;
      }
      jobs.push_back({&run, std::move(keys), expected++});
    }
  }
  return jobs;
}

void run_job(const Scenario& scenario, const Image& inputs, const Job& job, Errors& errors) {
  const QueryRun& run = *job.run;
  const GatheredKeys keys = gather(scenario, inputs, run, job.keys);
  if (keys.count == 0) {
    job.expected->assign(run.rows, {.output = std::vector<double>(scenario.head_dim()),
                                    .lse = -std::numeric_limits<double>::infinity()});
    return;
  }
  const View& queries = inputs.sets[run.query_set].query;
  for (int row = 0; row < run.rows; ++row) {
    const auto query = inputs.read(queries.row(run, run.query_row + row), scenario.head_dim());
    job.expected->push_back(attend_exactly(scenario, query, keys));
    include_plain_error(scenario, query, keys, job.expected->back(), errors);
  }
}

}  // namespace

Reference compute_reference(const Scenario& scenario, const Image& inputs) {
  Reference reference;
  const std::vector<Job> jobs = list_jobs(scenario, reference);
  std::atomic<std::size_t> next_job = 0;
  std::mutex errors_mutex;
  const auto work = [&] {
    Errors errors;
    for (std::size_t job = next_job++; job < jobs.size(); job = next_job++) {
      run_job(scenario, inputs, jobs[job], errors);
    }
    const std::scoped_lock lock(errors_mutex);
    reference.plain_output_error = std::max(reference.plain_output_error, errors.output);
    reference.plain_lse_error = std::max(reference.plain_lse_error, errors.lse);
  };
  std::vector<std::jthread> threads(std::clamp(std::thread::hardware_concurrency(), 1U, 16U));
  std::ranges::generate(threads, [&] { return std::jthread(work); });
  threads.clear();
  return reference;
}

}  // namespace seqweave::kernels::test
