#include "kernel_support/scenario.hpp"

#include <algorithm>
#include <cmath>
#include <span>

namespace seqweave::kernels::test {
namespace {

bool same_keys(const KeyRun& left, const KeyRun& right) {
  return left.set == right.set && left.key_row == right.key_row &&
         left.value_row == right.value_row && left.rows == right.rows &&
         left.valid_index == right.valid_index;
}

}  // namespace

Scenario::Scenario(ElementType type, int head_dim)
    : scale(1.0F / std::sqrt(static_cast<float>(head_dim))),
      launches_{{.type = type, .head_dim = head_dim}} {}

int Scenario::take_rows(int rows, int set, Use use, int batch, int head) {
  int& taken = set == kFlatSet ? rows_taken_[{set, use == Use::Lse ? use : Use::Query, 0, 0}]
                               : rows_taken_[{set, use, batch, head}];
  // A different gap for each use shows up a kernel that takes one row number for another.
  const int first = (taken + 1 + 2 * static_cast<int>(use)) | 1;
  taken = first + rows;
  return first;
}

KeyRun Scenario::place_keys(int rows, int set) {
  const int key_row = take_rows(rows, set, Use::Key);
  const int value_row = set == kFlatSet ? take_rows(rows, set, Use::Key) : key_row;
  return {.set = set, .key_row = key_row, .value_row = value_row, .rows = rows};
}

KeyRun Scenario::place_flagged_keys(const std::vector<std::uint8_t>& flags, int set) {
  KeyRun keys = place_keys(static_cast<int>(flags.size()), set);
  // The flags of no run say "valid", so reading past a run's own lets an unnamed row in.
  flags_.resize((flags_.size() + 1) | 1U, 1);
  keys.valid_index = static_cast<int>(flags_.size());
  flags_.insert(flags_.end(), flags.begin(), flags.end());
  return keys;
}

QueryRun Scenario::place_queries(int rows, QueryPlace place) {
  return {.batch = place.batch,
          .head = place.head,
          .rows = rows,
          .query_set = place.query_set,
          .query_row = take_rows(rows, place.query_set, Use::Query, place.batch, place.head),
          .output_set = place.output_set,
          .output_row = take_rows(rows, place.output_set, Use::Output, place.batch, place.head),
          .lse_row = take_rows(rows, place.output_set, Use::Lse, place.batch, place.head)};
}

std::int64_t Scenario::place_state(int rows) {
  constexpr int kGapFloats = 12;
  const std::int64_t first = state_floats_ + kGapFloats;
  state_floats_ = first + std::int64_t{rows} * state_row_floats();
  return first;
}

void Scenario::attend(QueryRun queries, const std::vector<KeyRun>& keys) {
  AttentionWork& work = launches_.back();
  const bool shared = keys.size() <= work.keys.size() &&
                      std::ranges::equal(keys, std::span(work.keys).last(keys.size()), same_keys);
  if (!shared) {
    work.keys.insert(work.keys.end(), keys.begin(), keys.end());
  }
  queries.keys_begin = static_cast<int>(work.keys.size() - keys.size());
  queries.keys_end = static_cast<int>(work.keys.size());
  work.queries.push_back(queries);
}

void Scenario::attend(QueryRun queries, const std::vector<KeyRun>& keys, std::int64_t state_in,
                      std::int64_t state_out) {
  queries.state_in = state_in;
  queries.state_out = state_out;
  if (state_out != kNone) {
    queries.lse_row = kNone;
  }
  attend(queries, keys);
}

void Scenario::start_next_launch() {
  launches_.push_back({.type = type(), .head_dim = head_dim()});
}

bool Scenario::is_valid(const KeyRun& keys, int row) const {
  return keys.valid_index == kNone || flags_[keys.valid_index + row] != 0;
}

QueryRun slice(QueryRun queries, int first, int rows) {
  queries.query_row += first;
  queries.output_row += first;
  queries.rows = rows;
  if (queries.lse_row != kNone) {
    queries.lse_row += first;
  }
  return queries;
}

}  // namespace seqweave::kernels::test
