#pragma once

#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "kernels/attention.hpp"
#include "kernels/gpu/runs.hpp"

namespace seqweave::kernels::test {

/// Query, key and value are strided views of one buffer; the output is head-major, with gaps.
constexpr int kStridedSet = 0;
/// A packed [batch, token, head, channel] tensor for each role.
constexpr int kPackedSet = 1;
/// One [1, rows, 1, channel] tensor that query, key, value and output all alias.
constexpr int kFlatSet = 2;

/// Where a run of queries is read and written.
struct QueryPlace {
  int batch = 0;
  int head = 0;
  int query_set = kStridedSet;
  int output_set = kStridedSet;
};

/// The work of one test: launches that run in order on the same tensors.
///
/// The `place_` functions hand out unused rows at odd offsets, with unnamed rows between them.
class Scenario {
 public:
  Scenario(ElementType type, int head_dim);

  KeyRun place_keys(int rows, int set = kStridedSet);
  /// As many keys as there are flags.
  KeyRun place_flagged_keys(const std::vector<std::uint8_t>& flags, int set = kStridedSet);
  /// A run that starts, finishes and wants its LSE.
  QueryRun place_queries(int rows, QueryPlace place = {});
  /// The offset of unused state rows.
  std::int64_t place_state(int rows);

  /// Adds the run to the last launch. It shares the list of the run before, if that is the same.
  void attend(QueryRun queries, const std::vector<KeyRun>& keys);
  /// Like `attend`, from and to the given states, either of which may be kNone. All rows of
  /// `state_in` must have seen the same keys.
  void attend(QueryRun queries, const std::vector<KeyRun>& keys, std::int64_t state_in,
              std::int64_t state_out);
  void start_next_launch();

  ElementType type() const { return launches_.front().type; }
  int head_dim() const { return launches_.front().head_dim; }
  int state_row_floats() const { return head_dim() + kStateExtraFloats; }
  std::int64_t state_floats() const { return state_floats_; }
  const std::vector<AttentionWork>& launches() const { return launches_; }
  const std::vector<std::uint8_t>& flags() const { return flags_; }
  bool is_valid(const KeyRun& keys, int row) const;

  float scale;
  /// The standard deviations of the random inputs.
  float query_deviation = 1.0F;
  float key_deviation = 1.0F;
  float value_deviation = 1.0F;

 private:
  enum class Use : std::uint8_t { Query, Key, Output, Lse };

  int take_rows(int rows, int set, Use use, int batch = 0, int head = 0);

  std::vector<AttentionWork> launches_;
  std::vector<std::uint8_t> flags_;
  std::int64_t state_floats_ = 0;
  std::map<std::tuple<int, Use, int, int>, int> rows_taken_;
};

using gpu::slice;

/// Rows `first` to `first + rows` of a run that has no states yet.
QueryRun slice(QueryRun queries, int first, int rows);

}  // namespace seqweave::kernels::test
