#include "planner/attend_table.hpp"

#include <deque>
#include <map>
#include <utility>

namespace seqweave::planner {
namespace {

using plan::Address;
using plan::RowKind;
using plan::Space;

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
        everything_(TokenRange{0, problem.text().end}) {}

  void add(int worker, const Task& task, Address flags) {
    const Residency::Holdings& holdings = residency_.holdings(worker, task.plane);
    const std::vector<KeySource> sources = find_sources(holdings, task, flags);
    const Pattern& pattern = problem_.pattern(task.plane);
    std::map<std::ptrdiff_t, KeyList> band_keys;
    for (const int owner : task.query_owners) {
      const Piece* queries = holdings.find(Space::Query, owner);
      if (queries == nullptr) {
        continue;
      }
      if (owner == kText) {
        add_queries(*queries, 0, queries->layout->rows(), add_keys(sources, everything_, false),
                    {});
        continue;
      }
      std::int64_t row = 0;
      if (problem_.is_dynamic()) {
        const auto [entry, added] = band_keys.try_emplace(0);
        if (added) {
          entry->second = add_keys(sources, everything_, true);
        }
        add_dynamic_queries(*queries, entry->second);
        continue;
      }
      for_each_overlap(queries->layout->tokens().ranges(), pattern.bands(),
                       [&](TokenRange run, std::ptrdiff_t band) {
                         const auto [entry, added] = band_keys.try_emplace(band);
                         if (added) {
                           entry->second = add_keys(sources, pattern.keys(band), false);
                         }
                         add_queries(*queries, row, run.size(), entry->second, {});
                         row += run.size();
                       });
    }
  }

  void finish(plan::Builder& builder, int worker) {
    attend_.keys.assign(keys_.begin(), keys_.end());
    builder.add(worker, std::move(attend_), std::move(keys_read_));
  }

 private:
  std::vector<KeySource> find_sources(const Residency::Holdings& holdings, const Task& task,
                                      Address flags) {
    std::vector<KeySource> sources;
    for (const int owner : task.key_owners) {
      KeySource source = {holdings.find(Space::Key, owner), holdings.find(Space::Value, owner), {}};
      if (source.keys == nullptr) {
        continue;
      }
      if (const auto index = residency_.flags_index(owner)) {
        const std::int64_t rows = residency_.shard(owner).rows();
        source.flags = flags + (*index + task.plane / problem_.shape().heads * rows);
        keys_read_.push_back(source.flags.span(rows));
      }
      for (const Piece* piece : {source.keys, source.values}) {
        if (piece->rows.space() == Space::Arena) {
          keys_read_.push_back(piece->rows.span(builder_.bytes(piece->layout->rows())));
        }
      }
      sources.push_back(source);
    }
    return sources;
  }

  /// Lists the `wanted` keys and the text among the sources, and returns where the list is. With
  /// `by_block`, no run crosses a block of the dynamic mask.
  KeyList add_keys(const std::vector<KeySource>& sources, const TokenSet& wanted, bool by_block) {
    const std::size_t begin = keys_.size();
    for (const KeySource& source : sources) {
      const int owner = source.keys->owner;
      const auto add_run = [&](TokenRange run, std::int64_t row, std::int64_t block) {
        const plan::KeyRun next = {
            source.keys->rows + builder_.bytes(row), source.values->rows + builder_.bytes(row),
            source.flags ? source.flags + residency_.shard(owner).row_of(run.begin) : Address(),
            static_cast<std::int32_t>(run.size()), static_cast<std::int32_t>(block)};
        if (keys_.size() > begin && continues(keys_.back(), next)) {
          keys_.back().rows += next.rows;
        } else {
          keys_.push_back(next);
        }
      };
      const TokenSet& tokens = owner == kText ? everything_ : wanted;
      source.keys->layout->for_each_run(tokens.ranges(), [&](TokenRange run, std::int64_t row) {
        if (!by_block || owner == kText) {
          add_run(run, row, -1);
          return;
        }
        for_each_block(run, problem_.shape().key_block_size, [&](auto block, TokenRange part) {
          add_run(part, row + part.begin - run.begin, block);
        });
      });
    }
    return {begin, keys_.size()};
  }

  void add_dynamic_queries(const Piece& piece, KeyList keys) {
    std::int64_t row = 0;
    std::int64_t mask_row = -1;
    std::int64_t previous_block = -1;
    for (const TokenRange run : piece.layout->tokens().ranges()) {
      for_each_block(run, problem_.shape().query_block_size, [&](auto block, TokenRange part) {
        mask_row += std::exchange(previous_block, block) == block ? 0 : 1;
        add_queries(piece, row, part.size(), keys,
                    piece.mask_rows + builder_.bytes(mask_row, RowKind::MaskRow));
        row += part.size();
      });
    }
  }

  void add_queries(const Piece& piece, std::int64_t row, std::int64_t rows, KeyList keys,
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
    if (!attend_.queries.empty() && continues(attend_.queries.back(), run)) {
      attend_.queries.back().rows += rows;
    } else {
      attend_.queries.push_back(run);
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
  TokenSet everything_;
  plan::Attend attend_;
  std::deque<plan::KeyRun> keys_;  ///< Most of a plan; a vector would grow to twice their size.
  std::vector<ByteRange> keys_read_;
};

}  // namespace

void add_attend(plan::Builder& builder, const Problem& problem, const Residency& residency,
                int step, int worker, const std::vector<Task>& tasks, Address flags) {
  Table table(builder, problem, residency, step);
  for (const Task& task : tasks) {
    table.add(worker, task, flags);
  }
  table.finish(builder, worker);
}

}  // namespace seqweave::planner
