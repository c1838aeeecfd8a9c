#include "kernel_support/comparison.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

namespace seqweave::kernels::test {
namespace {

constexpr double kTimesPlainError = 2.0;
constexpr int kRunsShown = 8;

/// Where one row's results go. The LSE has no buffer if it is not wanted.
struct Destination {
  Location output;
  Location lse;
};

Destination destination(const Scenario& scenario, const Image& image, const QueryRun& run,
                        std::int64_t row) {
  if (run.state_out != kNone) {
    const std::int64_t first = run.state_out + row * scenario.state_row_floats();
    return {{image.states_buffer, first}, {image.states_buffer, first + scenario.head_dim()}};
  }
  const ViewSet& set = image.sets[run.output_set];
  return {set.output.row(run, run.output_row + row),
          run.lse_row == kNone ? Location{} : set.lse.row(run, run.lse_row + row)};
}

std::string describe(const AttentionWork& work, const QueryRun& run) {
  constexpr int kKeyRunsShown = 6;
  std::string text = fmt::format(
      "batch {}, head {}, {} rows, query set {} row {}, output set {} row {}, state {} -> {}, "
      "{} key runs (set:row+rows)",
      run.batch, run.head, run.rows, run.query_set, run.query_row, run.output_set, run.output_row,
      run.state_in, run.state_out, run.keys_end - run.keys_begin);
  const int end = std::min(run.keys_end, run.keys_begin + kKeyRunsShown);
  for (int index = run.keys_begin; index < end; ++index) {
    const KeyRun& keys = work.keys[index];
    text += fmt::format(" {}:{}+{}{}", keys.set, keys.key_row, keys.rows,
                        keys.valid_index == kNone ? "" : "(flagged)");
  }
  return text;
}

/// The wrong values of one kind in one run.
class Faults {
 public:
  void check(int row, int channel, double got, double want, double tolerance) {
    if (got == want || std::abs(got - want) <= tolerance) {
      return;
    }
    if (count_++ == 0) {
      first_ = fmt::format("row {} channel {}: got {:.9g}, want {:.9g} +- {:.3g}", row, channel,
                           got, want, tolerance);
      first_row_ = row;
      lowest_channel_ = channel;
    }
    last_row_ = row;
    lowest_channel_ = std::min(lowest_channel_, channel);
    highest_channel_ = std::max(highest_channel_, channel);
    if (std::isfinite(got)) {
      worst_excess_ = std::max(worst_excess_, std::abs(got - want) / tolerance);
    } else {
      ++not_finite_;
    }
  }

  /// Empty if there are none.
  std::string summary(const char* kind) const {
    if (count_ == 0) {
      return "";
    }
    return fmt::format(
        "\n    {}: {} wrong ({} not finite, others up to {:.3g} tolerances) in rows {}-{}, "
        "channels {}-{}; first at {}",
        kind, count_, not_finite_, worst_excess_, first_row_, last_row_, lowest_channel_,
        highest_channel_, first_);
  }

 private:
  int count_ = 0;
  int not_finite_ = 0;
  int first_row_ = 0;
  int last_row_ = 0;
  int lowest_channel_ = 0;
  int highest_channel_ = 0;
  double worst_excess_ = 0;
  std::string first_;
};

std::string find_faults(const Scenario& scenario, const Reference& reference, const QueryRun& run,
                        const ExpectedRun& expected, const Image& after) {
  const double output_tolerance = kTimesPlainError * reference.plain_output_error;
  // An error in an LSE becomes the same relative error in an output that is merged by it.
  const double lse_tolerance =
      std::max(kTimesPlainError * reference.plain_lse_error, output_tolerance);
  Faults outputs;
  Faults lses;
  for (int row = 0; row < run.rows; ++row) {
    const ExpectedRow& want = expected[row];
    const Destination place = destination(scenario, after, run, row);
    const std::vector<float> got = after.read(place.output, scenario.head_dim());
    for (int channel = 0; channel < scenario.head_dim(); ++channel) {
      outputs.check(row, channel, got[channel], want.output[channel],
                    output_tolerance * want.magnitude);
    }
    if (place.lse.buffer != kNone) {
      lses.check(row, 0, after.read(place.lse, 1).front(), want.lse, lse_tolerance);
    }
  }
  return outputs.summary("output") + lses.summary("LSE");
}

void copy_elements(const Image& from, Image& to, Location first, int count) {
  if (first.buffer != kNone) {
    const std::int64_t size = element_bytes(from.buffers[first.buffer].type);
    std::memcpy(&to.buffers[first.buffer].bytes[first.element * size],
                &from.buffers[first.buffer].bytes[first.element * size], count * size);
  }
}

/// The element as an index of the output or LSE that it lies in, if any.
std::string describe(const Image& image, Location location) {
  for (const ViewSet& set : image.sets) {
    for (const View& view : {set.output, set.lse}) {
      if (view.first.buffer == location.buffer) {
        const auto index = [&](int axis) {
          return location.element / view.strides[axis] % view.shape[axis];
        };
        return fmt::format("batch {} row {} head {} channel {}", index(0), index(1), index(2),
                           location.element % std::min(view.strides[1], view.strides[2]));
      }
    }
  }
  return fmt::format("element {}", location.element);
}

std::string find_differences(const Image& got, const Image& want, int buffer) {
  const Buffer& got_buffer = got.buffers[buffer];
  const std::byte* got_bytes = got_buffer.bytes.data();
  const std::byte* want_bytes = want.buffers[buffer].bytes.data();
  if (std::memcmp(got_bytes, want_bytes, got_buffer.bytes.size()) == 0) {
    return "";
  }
  const std::int64_t size = element_bytes(got_buffer.type);
  std::vector<Location> different;
  for (std::int64_t offset = 0; offset < std::ssize(got_buffer.bytes); offset += size) {
    if (std::memcmp(got_bytes + offset, want_bytes + offset, size) != 0) {
      different.push_back({buffer, offset / size});
    }
  }
  const Location first = different.front();
  std::string text =
      fmt::format("\n  {}: {} elements differ, from {} to {}", got_buffer.name, different.size(),
                  describe(got, first), describe(got, different.back()));
  if (got_buffer.type != ElementType::Bool) {
    text += fmt::format("; first got {:.9g}, want {:.9g}", got.read(first, 1).front(),
                        want.read(first, 1).front());
  }
  return text;
}

}  // namespace

testing::AssertionResult matches_reference(const Scenario& scenario, const Reference& reference,
                                           int launch, const Image& after) {
  const AttentionWork& work = scenario.launches()[launch];
  int wrong_runs = 0;
  std::string report;
  for (std::size_t index = 0; index < work.queries.size(); ++index) {
    const QueryRun& run = work.queries[index];
    const std::string faults =
        find_faults(scenario, reference, run, reference.launches[launch][index], after);
    if (!faults.empty() && wrong_runs++ < kRunsShown) {
      report += fmt::format("\n  run {}: {}{}", index, describe(work, run), faults);
    }
  }
  return testing::AssertionResult(wrong_runs == 0)
         << fmt::format("{} of {} runs are wrong{}", wrong_runs, work.queries.size(), report);
}

testing::AssertionResult wrote_only_its_rows(const Scenario& scenario, int launch, Image before,
                                             const Image& after) {
  for (const QueryRun& run : scenario.launches()[launch].queries) {
    for (int row = 0; row < run.rows; ++row) {
      const Destination place = destination(scenario, after, run, row);
      copy_elements(after, before, place.output, scenario.head_dim());
      copy_elements(after, before, place.lse, run.state_out == kNone ? 1 : kStateExtraFloats);
    }
  }
  return same_bits(after, before);
}

testing::AssertionResult same_bits(const Image& got, const Image& want) {
  std::string report;
  for (int buffer = 0; buffer < std::ssize(got.buffers); ++buffer) {
    report += find_differences(got, want, buffer);
  }
  return testing::AssertionResult(report.empty()) << report;
}

}  // namespace seqweave::kernels::test
