#include "kernels/gpu/pairs.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <tuple>

#include "kernels/gpu/runs.hpp"

namespace seqweave::kernels::gpu {
namespace {

std::pair<int, int> position(const KeyRun& run) { return {run.set, run.key_row}; }

/// Finds the pieces that two lists have in common. Runs are cut only between their pieces, so
/// neither list gets more of those.
class Comparison {
 public:
  void compare(std::span<const KeyRun> first, std::span<const KeyRun> second) {
    common_.clear();
    lists_[0].reset(first);
    lists_[1].reset(second);
    while (!lists_[0].done() && !lists_[1].done()) {
      const bool in_order = position(lists_[0].front()) <= position(lists_[1].front());
      step(lists_[in_order ? 0 : 1], lists_[in_order ? 1 : 0]);
    }
    std::ranges::reverse(common_);
    for (List& list : lists_) {
      list.own.insert(list.own.end(), list.runs.begin() + list.next, list.runs.end());
    }
  }

  const std::vector<KeyRun>& common() const { return common_; }
  const std::vector<KeyRun>& own(int side) const { return lists_[side].own; }

 private:
  struct List {
    std::vector<KeyRun> runs;
    std::ptrdiff_t next = 0;
    std::vector<KeyRun> own;

    void reset(std::span<const KeyRun> given) {
      runs.assign(given.begin(), given.end());
      if (!std::ranges::is_sorted(runs, {}, position)) {
        std::ranges::stable_sort(runs, {}, position);
      }
      next = 0;
      own.clear();
    }

    bool done() const { return next == std::ssize(runs); }
    const KeyRun& front() const { return runs[next]; }
    void keep_front() { own.push_back(runs[next++]); }

    KeyRun take(int rows) {
      KeyRun& run = runs[next];
      const KeyRun taken = slice(run, 0, rows);
      run = slice(run, rows, run.rows - rows);
      next += run.rows == 0 ? 1 : 0;
      return taken;
    }
  };

  void step(List& earlier, List& later) {
    const KeyRun& one = earlier.front();
    const KeyRun& other = later.front();
    const int lead = other.key_row - one.key_row;
    if (one.set != other.set || lead >= one.rows || lead % kPieceRows != 0 ||
        !same_start(slice(one, lead, one.rows - lead), other)) {
      earlier.keep_front();
      return;
    }
    if (lead > 0) {
      earlier.own.push_back(earlier.take(lead));
      return;
    }
    const int shortest = std::min(one.rows, other.rows);
    const int rows = one.rows == other.rows ? shortest : shortest - shortest % kPieceRows;
    if (rows == 0) {
      (one.rows == shortest ? earlier : later).keep_front();
      return;
    }
    common_.push_back(earlier.take(rows));
    later.take(rows);
  }

  static bool same_start(const KeyRun& one, const KeyRun& other) {
    return one.value_row == other.value_row && one.valid_index == other.valid_index;
  }

  std::array<List, 2> lists_;
  std::vector<KeyRun> common_;
};

/// Writes a list once, however many tiles have it.
class Pairer {
 public:
  explicit Pairer(const std::vector<KeyRun>& keys) : keys_(keys) {
    // Comparing cuts some runs.
    pairing_.keys.reserve(keys.size() + keys.size() / 2);
  }

  void add(const QueryRun& first, const QueryRun& second) {
    const bool comparable = first.batch == second.batch && first.head == second.head &&
                            first.mask_row == kNone && second.mask_row == kNone;
    const Written written = comparable
                                ? write_together({list_of(first), list_of(second)})
                                : Written{.lists = {write_alone(first), write_alone(second)}};
    Pair& pair = pairing_.pairs.emplace_back(Pair{{first, second}, written.common_pieces});
    for (int side = 0; side < 2; ++side) {
      std::tie(pair.queries[side].keys_begin, pair.queries[side].keys_end) = written.lists[side];
    }
  }

  Pairing finish() && { return std::move(pairing_); }

 private:
  using List = std::pair<std::int32_t, std::int32_t>;

  struct Written {
    std::array<List, 2> lists;
    std::int64_t common_pieces = 0;
  };

  static List list_of(const QueryRun& run) { return {run.keys_begin, run.keys_end}; }

  static std::int64_t count_pieces(std::span<const KeyRun> runs) {
    std::int64_t pieces = 0;
    for (const KeyRun& run : runs) {
      pieces += pieces_of(run);
    }
    return pieces;
  }

  std::span<const KeyRun> runs_of(List list) const {
    return keys_.subspan(list.first, list.second - list.first);
  }

  List write(std::span<const KeyRun> first, std::span<const KeyRun> rest = {}) {
    std::vector<KeyRun>& table = pairing_.keys;
    const std::size_t begin = table.size();
    table.insert(table.end(), first.begin(), first.end());
    table.insert(table.end(), rest.begin(), rest.end());
    return {begin, table.size()};
  }

  Written write_together(const std::array<List, 2>& lists) {
    const auto [entry, added] = written_.try_emplace(lists);
    if (added && lists[0] == lists[1]) {
      const List both = write(runs_of(lists[0]));
      entry->second = {{both, both}, count_pieces(runs_of(lists[0]))};
    } else if (added) {
      comparison_.compare(runs_of(lists[0]), runs_of(lists[1]));
      const std::vector<KeyRun>& common = comparison_.common();
      entry->second = {{write(common, comparison_.own(0)), write(common, comparison_.own(1))},
                       count_pieces(common)};
    }
    return entry->second;
  }

  List write_alone(const QueryRun& run) {
    return write_together({list_of(run), list_of(run)}).lists[0];
  }

  std::span<const KeyRun> keys_;
  Pairing pairing_;
  Comparison comparison_;
  std::map<std::array<List, 2>, Written> written_;
};

}  // namespace

Pairing pair_tiles(const AttentionWork& work, int tile_rows) {
  Pairer pairer(work.keys);
  std::optional<QueryRun> waiting;
  for (const QueryRun& run : work.queries) {
    const auto tile_at = [&](int first) {
      return slice(run, first, std::min(tile_rows, run.rows - first), work.head_dim);
    };
    int first = 0;
    for (; first + tile_rows < run.rows; first += 2 * tile_rows) {
      pairer.add(tile_at(first), tile_at(first + tile_rows));
    }
    if (first >= run.rows) {
      continue;
    }
    if (waiting) {
      pairer.add(*waiting, tile_at(first));
      waiting.reset();
    } else {
      waiting = tile_at(first);
    }
  }
  if (waiting) {
    pairer.add(*waiting, {});
  }
  return std::move(pairer).finish();
}

}  // namespace seqweave::kernels::gpu
