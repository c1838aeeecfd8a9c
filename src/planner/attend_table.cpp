#include "planner/attend_table.hpp"

#include <deque>
#include <map>
#include <utility>

#include "base/prefetch.hpp"

namespace seqweave::planner {
namespace {

using plan::Address;
using plan::RowKind;

/// A range of an operation's key runs.
using KeyList = std::pair<std::int32_t, std::int32_t>;

struct KeySource {
  const Piece* keys;
  const Piece* values;
  Address flags;  ///< Of the owner's whole shard in this batch.
};

/// Turns tasks into runs, merging those that lie side by side in memory.
class Table {
 public:
  Table(const plan::Builder& builder, const Problem& problem, const Residency& residency, int step)
      : builder_(builder),
        problem_(problem),
        residency_(residency),
        step_(step),
        everything_{0, problem.text().end} {}

  void add(const Patch& patch, const Residency::Operands& operands, Address flags) {
    const int plane = patch.plane;
    find_sources(operands, plane, flags);
    const Pattern& pattern = problem_.pattern(plane);
    std::map<std::int32_t, KeyList> lists;  // By set of keys.
    const auto keys_of = [&](std::ptrdiff_t band) {
      const auto [entry, added] = lists.try_emplace(pattern.key_set(band));
      if (added) {
        entry->second = problem_.is_dynamic() ? add_keys({&everything_, 1}, true)
                                              : add_keys(pattern.keys(band).ranges(), false);
      }
      return entry->second;
    };
    for (const Residency::QuerySpan span : operands.queries) {
      const Queries& queries = *span.first;
      if (queries.owner == kText) {
        const auto keys = patch.island ? patch.island->tokens.ranges() : std::span(&everything_, 1);
        add_queries(queries, 0, span.layout->rows(), add_keys(keys, false), {});
      } else if (patch.island && is_in_place(problem_, queries)) {
        for_each_overlap(
            span.layout->tokens().ranges(), pattern.bands(),
            [&](TokenRange run, auto band) { add_among_others(queries, run, keys_of(band)); });
      } else if (problem_.is_dynamic()) {
        add_dynamic_queries(queries, keys_of(0));
      } else if (const auto only = span.layout->holder_among(pattern.bands())) {
        add_queries(queries, 0, span.layout->rows(), keys_of(*only), {});
      } else {
        span.layout->for_each_share(pattern.bands(), [&](auto band, auto row, auto rows) {
          add_queries(queries, row, rows, keys_of(band), {});
        });
      }
    }
  }

  void finish(plan::Builder& builder, int worker) {
    builder.add(worker,
                plan::Attend{{queries_.begin(), queries_.end()}, {keys_.begin(), keys_.end()}},
                keys_read_);
  }

 private:
  void find_sources(const Residency::Operands& operands, int plane, Address flags) {
    sources_.clear();
    sources_.reserve(operands.keys.size());
    for (const Piece* keys : operands.keys) {
      KeySource source = {keys, operands.values[sources_.size()], {}};
      const int owner = keys->owner;
      if (const auto index = residency_.flags_index(owner)) {
        const std::int64_t rows = residency_.shard(owner).rows();
        source.flags = flags + (*index + plane / problem_.shape().heads * rows);
        keys_read_.push_back(source.flags.span(rows));
      }
      sources_.push_back(source);
    }
    for (const auto tensor : {&KeySource::keys, &KeySource::values}) {
      for (const KeySource& source : sources_) {
        const Piece& piece = *(source.*tensor);
        plan::note(keys_read_, piece.rows, builder_.bytes(piece.layout->rows()));
      }
    }
  }

  /// Lists the `wanted` keys and the text among the sources, and returns where the list is. With
  /// `by_block`, no run crosses a block of the dynamic mask.
  KeyList add_keys(std::span<const TokenRange> wanted, bool by_block) {
    const std::size_t begin = keys_.size();
    for (const KeySource& source : sources_) {
      const int owner = source.keys->owner;
      // A piece has all of its owner's keys that are wanted, so their flags lie together too.
      const auto add_run = [&](std::int64_t token, std::int64_t row, std::int64_t rows,
                               std::int64_t block) {
        const std::int64_t shard_row = source.flags ? residency_.shard(owner).row_of(token) : 0;
        const plan::KeyRun next = {source.keys->rows + builder_.bytes(row),
                                   source.values->rows + builder_.bytes(row),
                                   source.flags + shard_row, static_cast<std::int32_t>(rows),
                                   static_cast<std::int32_t>(block)};
        if (keys_.size() > begin && continues(keys_.back(), next)) {
          keys_.back().rows += next.rows;
        } else {
          keys_.push_back(next);
        }
      };
      const TokenLayout& layout = *source.keys->layout;
      const std::int64_t size = problem_.shape().key_block_size;
      if (owner == kText || (!by_block && !source.flags && layout.holder_among(wanted))) {
        add_run(0, 0, layout.rows(), -1);
      } else if (by_block) {
        layout.for_each_block_share(size, [&](auto token, auto row, auto rows) {
          add_run(token, row, rows, token / size);
        });
      } else {
        layout.for_each_share(wanted, [&](auto index, auto row, auto rows) {
          add_run(wanted[index].begin, row, rows, -1);
        });
      }
    }
    return {begin, keys_.size()};
  }

  void add_dynamic_queries(const Queries& piece, KeyList keys) {
    Address mask_row = piece.mask_rows;
    const std::int64_t size = problem_.shape().query_block_size;
    piece.layout->for_each_block_share(size, [&](auto, auto row, auto rows) {
      add_queries(piece, row, rows, keys, mask_row);
      mask_row = mask_row + builder_.bytes(1, RowKind::MaskRow);
    });
  }

  /// For a piece that is only a part of the caller's tensors, and so has gaps there.
  void add_among_others(Queries piece, TokenRange run, KeyList keys) {
    const std::int64_t row = piece.layout->row_of(run.begin);
    const std::int64_t skipped = residency_.shard(piece.owner).row_of(run.begin) - row;
    piece.rows = piece.rows + builder_.bytes(skipped);
    piece.result = piece.result + builder_.bytes(skipped);
    piece.lse = piece.lse + builder_.bytes(skipped, RowKind::Lse);
    add_queries(piece, row, run.size(), keys, {});
  }

  void add_queries(const Queries& piece, std::int64_t row, std::int64_t rows, KeyList keys,
                   Address mask_row) {
    plan::QueryRun run{piece.plane, keys.first, keys.second, rows, piece.rows};
    run.mask_row = mask_row;
    if (step_ > piece.first_step) {
      run.state_in = piece.state;
    }
    if (step_ < piece.last_step) {
      run.state_out = piece.state;
    } else {
      (piece.partial ? run.state_out : run.output) = piece.result;
      run.lse = piece.lse;
    }
    if (run.state_in && run.state_in == run.state_out && keys.first == keys.second) {
      return;
    }
    run = advanced(run, row);
    if (!queries_.empty() && continues(queries_.back(), run)) {
      queries_.back().rows += rows;
    } else {
      queries_.push_back(run);
    }
  }

  plan::QueryRun advanced(plan::QueryRun run, std::int64_t rows) const {
    run.query = run.query + builder_.bytes(rows);
    run.state_in = run.state_in + builder_.bytes(rows, RowKind::State);
    run.state_out = run.state_out + builder_.bytes(rows, RowKind::State);
    run.output = run.output + builder_.bytes(rows);
    run.lse = run.lse + builder_.bytes(rows, RowKind::Lse);
    return run;
  }

  bool continues(const plan::QueryRun& last, const plan::QueryRun& next) const {
    plan::QueryRun expected = advanced(last, last.rows);
    expected.rows = next.rows;
    return expected == next;
  }

  bool continues(const plan::KeyRun& last, const plan::KeyRun& next) const {
    const std::int64_t bytes = builder_.bytes(last.rows);
    return last.key + bytes == next.key && last.value + bytes == next.value &&
           last.valid + last.rows == next.valid && last.block == next.block;
  }

  const plan::Builder& builder_;
  const Problem& problem_;
  const Residency& residency_;
  int step_;
  const TokenRange everything_;
  std::vector<KeySource> sources_;  ///< Of the task in hand.
  // These are most of a plan, and a vector would grow to twice their size.
  std::deque<plan::QueryRun> queries_;
  std::deque<plan::KeyRun> keys_;
  std::vector<ByteRange> keys_read_;
};

}  // namespace

void add_attend(plan::Builder& builder, const Problem& problem, const Residency& residency,
                int step, int worker, const std::vector<Task>& tasks, Address flags) {
  Table table(builder, problem, residency, step);
  for (std::size_t task = 0; task < tasks.size(); ++task) {
    for (const Residency::QuerySpan span : residency.operands(step, worker, task).queries) {
      prefetch(span.first);
    }
  }
  for (std::size_t task = 0; task < tasks.size(); ++task) {
    table.add(residency.patch(tasks[task].patch), residency.operands(step, worker, task), flags);
  }
  table.finish(builder, worker);
}

}  // namespace seqweave::planner
