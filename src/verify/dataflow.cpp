#include <map>
#include <tuple>

#include "base/fail.hpp"
#include "verify/contents.hpp"
#include "verify/verify.hpp"

namespace seqweave::verify {
namespace {

using plan::Address;
using plan::RowKind;
using plan::Space;
using Keys = std::shared_ptr<const TokenSet>;

void require(const Rows& rows, Meaning meaning, int plane, TokenRange tokens) {
  if (rows.meaning != meaning || rows.plane != plane || rows.tokens != tokens) {
    fail<PlanError>(
        "found {} of plane {}, tokens [{}, {}); expected {} of plane {}, tokens [{}, {})",
        to_string(rows.meaning), rows.plane, rows.tokens.begin, rows.tokens.end, to_string(meaning),
        plane, tokens.begin, tokens.end);
  }
}

Keys count_once(const TokenSet& first, const TokenSet& second) {
  const TokenSet twice = first.intersected(second);
  if (!twice.empty()) {
    fail<PlanError>("keys [{}, {}) are counted twice", twice.ranges()[0].begin,
                    twice.ranges()[0].end);
  }
  return std::make_shared<const TokenSet>(first.united(second));
}

/// Runs a plan on meanings instead of numbers.
class Interpreter {
 public:
  explicit Interpreter(const Problem& problem) : problem_(problem), contents_(problem.shape()) {
    const auto write = [&](Address address, const Rows& rows) { contents_.write(address, rows); };
    for_each_caller_run(Space::Query, Meaning::Query, write);
    for_each_caller_run(Space::Key, Meaning::Key, write);
    for_each_caller_run(Space::Value, Meaning::Value, write);
    for_each_caller_run(Space::Valid, Meaning::Flag, write);
    padded_ = TokenSet(problem.shape().text_padded ? problem.text() : TokenRange{});
    for (int rank = 0; rank < problem.ranks(); ++rank) {
      if (problem.shard(rank).padded) {
        padded_ = padded_.united(problem.shard(rank).tokens);
      }
    }
  }

  void operator()(const plan::Copy& copy) {
    for (const plan::CopyRun& run : copy.runs) {
      std::int64_t row = 0;
      for (const Rows& rows : contents_.read(run.from, run.rows, run.kind)) {
        contents_.write(at(run.to, row, run.kind), rows);
        row += rows.tokens.size();
      }
    }
  }

  void operator()(const plan::Attend& attend) {
    std::map<std::tuple<int, std::int32_t, std::int32_t>, Keys> lists;
    for (const plan::QueryRun& run : attend.queries) {
      Keys& keys = lists[{run.plane, run.keys_begin, run.keys_end}];
      if (!keys) {
        keys = read_keys(
            run.plane,
            std::span(attend.keys).subspan(run.keys_begin, run.keys_end - run.keys_begin));
      }
      std::int64_t row = 0;
      for (const Rows& queries : contents_.read(run.query, run.rows, RowKind::Elements)) {
        require(queries, Meaning::Query, run.plane, queries.tokens);
        std::vector<Rows> states = {{Meaning::State, run.plane, queries.tokens, keys}};
        if (run.state_in) {
          states = combine(states, at(run.state_in, row, RowKind::State));
        }
        for (const Rows& state : states) {
          if (run.state_out) {
            contents_.write(at(run.state_out, row, RowKind::State), state);
          } else {
            finish(state, at(run.output, row, RowKind::Elements), at(run.lse, row, RowKind::Lse));
          }
          row += state.tokens.size();
        }
      }
    }
  }

  void operator()(const plan::Merge& merge) {
    for (const plan::MergeRun& run : merge.runs) {
      std::vector<Rows> states = contents_.read(run.states, run.rows, RowKind::State);
      for (std::int64_t part = 1; part < run.parts; ++part) {
        states = combine(states, at(run.states, part * run.rows, RowKind::State));
      }
      std::int64_t row = 0;
      for (const Rows& state : states) {
        finish(state, at(run.output, row, RowKind::Elements), at(run.lse, row, RowKind::Lse));
        row += state.tokens.size();
      }
    }
  }

  void check_outputs() {
    const auto check = [&](Address address, const Rows& rows) { expect(address, rows); };
    for_each_caller_run(Space::Output, Meaning::Output, check);
    if (problem_.shape().wants_lse) {
      for_each_caller_run(Space::Lse, Meaning::Lse, check);
    }
  }

 private:
  Address at(Address first, std::int64_t row, RowKind kind) const {
    return first + row * row_bytes(problem_.shape(), kind);
  }

  /// Calls `visit(address, rows)` for what a tensor and its text counterpart hold on every rank.
  template <class Visit>
  void for_each_caller_run(Space tensor, Meaning meaning, const Visit& visit) const {
    const Shape& shape = problem_.shape();
    const TokenSet text(problem_.text());
    for (int rank = 0; rank < problem_.ranks(); ++rank) {
      for (const bool is_text : {false, true}) {
        const bool flags = meaning == Meaning::Flag;
        if (flags && !(is_text ? shape.text_padded : problem_.shard(rank).padded)) {
          continue;
        }
        Address address(rank, text_if(is_text, tensor), 0);
        for (int plane = 0; plane < (flags ? shape.batch : shape.planes()); ++plane) {
          for (const TokenRange run : (is_text ? text : problem_.shard(rank).tokens).ranges()) {
            visit(address, Rows{meaning, plane, run, nullptr});
            address = at(address, run.size(), row_kind(tensor));
          }
        }
      }
    }
  }

  void expect(Address address, const Rows& wanted) {
    const auto found = contents_.read(address, wanted.tokens.size(), kind_of(wanted.meaning));
    require(found.front(), wanted.meaning, wanted.plane, wanted.tokens);
  }

  /// The tokens of a list of keys, each checked to come with its own value and flag.
  Keys read_keys(int plane, std::span<const plan::KeyRun> runs) {
    std::vector<TokenRange> ranges;
    std::int64_t total = 0;
    for (const plan::KeyRun& run : runs) {
      std::int64_t row = 0;
      for (const Rows& keys : contents_.read(run.key, run.rows, RowKind::Elements)) {
        require(keys, Meaning::Key, plane, keys.tokens);
        expect(at(run.value, row, RowKind::Elements), {Meaning::Value, plane, keys.tokens});
        if (run.valid) {
          const auto batch = static_cast<int>(plane / problem_.shape().heads);
          expect(run.valid + row, {Meaning::Flag, batch, keys.tokens});
        } else if (!padded_.intersected(TokenSet(keys.tokens)).empty()) {
          fail<PlanError>("keys [{}, {}) are used without their validity flags", keys.tokens.begin,
                          keys.tokens.end);
        }
        ranges.push_back(keys.tokens);
        row += keys.tokens.size();
      }
      total += run.rows;
    }
    auto keys = std::make_shared<const TokenSet>(std::move(ranges));
    if (keys->size() != total) {
      fail<PlanError>("{} keys of plane {} are counted twice", total - keys->size(), plane);
    }
    return keys;
  }

  /// `states` merged, row by row, with the states stored at `address`.
  std::vector<Rows> combine(const std::vector<Rows>& states, Address address) {
    std::vector<Rows> combined;
    for (const Rows& state : states) {
      std::int64_t row = 0;
      for (Rows other : contents_.read(address, state.tokens.size(), RowKind::State)) {
        require(other, Meaning::State, state.plane, state.part(row, other.tokens.size()).tokens);
        other.keys = count_once(*state.keys, *other.keys);
        row += other.tokens.size();
        combined.push_back(other);
      }
      address = at(address, row, RowKind::State);
    }
    return combined;
  }

  void finish(const Rows& state, Address output, Address lse) {
    const auto require_keys = [&](TokenRange queries, const TokenSet& kept) {
      TokenSet wanted = kept.intersected(TokenSet(TokenRange{0, problem_.tokens()}));
      wanted.append(problem_.text());
      if (wanted != *state.keys) {
        const std::int64_t right = wanted.intersected(*state.keys).size();
        fail<PlanError>(
            "queries [{}, {}) of plane {} finish with {} keys missing and {} that the "
            "mask does not keep",
            queries.begin, queries.end, state.plane, wanted.size() - right,
            state.keys->size() - right);
      }
    };
    const Pattern& pattern = problem_.pattern(state.plane);
    const TokenSet video(state.tokens.overlap({0, problem_.tokens()}));
    for_each_overlap(video.ranges(), pattern.bands(), [&](TokenRange queries, auto band) {
      require_keys(queries, pattern.keys(band));
    });
    if (const TokenRange text = state.tokens.overlap(problem_.text()); !text.empty()) {
      require_keys(text, TokenSet(TokenRange{0, problem_.tokens()}));
    }
    contents_.write(output, {Meaning::Output, state.plane, state.tokens});
    if (lse) {
      contents_.write(lse, {Meaning::Lse, state.plane, state.tokens});
    }
  }

  const Problem& problem_;
  Contents contents_;
  TokenSet padded_;  ///< The tokens that have validity flags.
};

}  // namespace

void check_dataflow(const Problem& problem, const plan::Plan& plan) {
  Interpreter interpreter(problem);
  std::size_t index = 0;
  try {
    for (; index < plan.operations.size(); ++index) {
      std::visit(interpreter, plan.operations[index].action);
    }
    interpreter.check_outputs();
  } catch (const PlanError& error) {
    if (index == plan.operations.size()) {
      fail<PlanError>("an output is missing or misplaced: {}", error.what());
    }
    fail<PlanError>("operation {}: {}", index, error.what());
  }
}

}  // namespace seqweave::verify
