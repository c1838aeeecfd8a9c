#include <map>
#include <set>
#include <tuple>

#include "base/fail.hpp"
#include "plan/summaries.hpp"
#include "verify/contents.hpp"
#include "verify/verify.hpp"

namespace seqweave::verify {
namespace {

using plan::Address;
using plan::RowKind;
using plan::Space;
using Keys = std::shared_ptr<const SeatSet>;

void require(const Rows& rows, Meaning meaning, int plane, SeatRange seats) {
  if (rows.meaning != meaning || rows.plane != plane || rows.seats != seats) {
    fail<PlanError>("found {} of plane {}, seats [{}, {}); expected {} of plane {}, seats [{}, {})",
                    to_string(rows.meaning), rows.plane, rows.seats.begin, rows.seats.end,
                    to_string(meaning), plane, seats.begin, seats.end);
  }
}

Keys count_once(const SeatSet& first, const SeatSet& second) {
  const SeatSet twice = first.intersected(second);
  if (!twice.empty()) {
    fail<PlanError>("keys [{}, {}) are counted twice", twice.ranges()[0].begin,
                    twice.ranges()[0].end);
  }
  return std::make_shared<const SeatSet>(first.united(second));
}

/// Runs a plan on meanings instead of numbers.
class Interpreter {
 public:
  Interpreter(const Problem& problem, bool has_gates)
      : problem_(problem), has_gates_(has_gates), seating_(problem), contents_(problem.shape()) {
    const auto write = [&](Address address, const Rows& rows) { contents_.write(address, rows); };
    for_each_caller_run(Space::Query, Meaning::Query, write);
    for_each_caller_run(Space::Key, Meaning::Key, write);
    for_each_caller_run(Space::Value, Meaning::Value, write);
    for_each_caller_run(Space::Valid, Meaning::Flag, write);
    padded_ = SeatSet(problem.shape().text_padded ? seating_.text() : SeatRange{});
    for (int rank = 0; rank < problem.ranks(); ++rank) {
      if (problem.shard(rank).padded) {
        padded_ = padded_.united(SeatSet(seating_.shard(rank)));
      }
      Address address(rank, Space::MaskRows, 0);
      for (int plane = 0; plane < problem.shape().planes(); ++plane) {
        for (const BlockRange blocks : problem.shard(rank).query_blocks.ranges()) {
          contents_.write(address, {Meaning::MaskRow, plane, {blocks.begin, blocks.end}});
          address = at(address, blocks.size(), RowKind::MaskRow);
        }
      }
    }
  }

  void operator()(const plan::Copy& copy) {
    for (const plan::CopyRun& run : copy.runs) {
      std::int64_t row = 0;
      for (Rows rows : contents_.read(run.from, run.rows, run.kind)) {
        const bool is_key = rows.meaning == Meaning::Key || rows.meaning == Meaning::Value;
        // Staging memory holds what any receiver needs; an arena only what its own rank does.
        const bool has_all = !rows.gated || run.from.space() == Space::Staging;
        if (run.gate ? !has_gates_ || !is_key || !has_all || !names(run.gate + row, rows)
                     : rows.gated) {
          fail<PlanError>("the rows at {} are not those that their gate names", to_text(run.from));
        }
        rows.gated = static_cast<bool>(run.gate);
        contents_.write(at(run.to, row, run.kind), rows);
        row += rows.seats.size();
      }
    }
  }

  void operator()(const plan::Attend& attend) {
    std::map<std::tuple<int, std::int32_t, std::int32_t, bool>, Keys> lists;
    for (const plan::QueryRun& run : attend.queries) {
      Keys& keys =
          lists[{run.plane, run.keys_begin, run.keys_end, static_cast<bool>(run.mask_row)}];
      if (!keys) {
        keys = read_keys(
            run, std::span(attend.keys).subspan(run.keys_begin, run.keys_end - run.keys_begin));
      }
      std::int64_t row = 0;
      for (const Rows& queries : contents_.read(run.query, run.rows, RowKind::Elements)) {
        require(queries, Meaning::Query, run.plane, queries.seats);
        check_mask_row(run, queries.seats);
        std::vector<Rows> states = {{Meaning::State, run.plane, queries.seats, keys}};
        if (run.state_in) {
          states = combine(states, at(run.state_in, row, RowKind::State));
        }
        for (const Rows& state : states) {
          if (run.state_out) {
            contents_.write(at(run.state_out, row, RowKind::State), state);
          } else {
            finish(state, at(run.output, row, RowKind::Elements), at(run.lse, row, RowKind::Lse));
          }
          row += state.seats.size();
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
        row += state.seats.size();
      }
    }
  }

  void operator()(const plan::Summarise& summarise) {
    const int rank = summarise.summaries.address.rank();
    const ByteRange part = plan::lay_out_summaries(problem_, rank).part(summarise.shared);
    if (summarise.summaries.bytes != part.size()) {
      fail<PlanError>("the summaries of rank {} do not have their size", rank);
    }
    contents_.write(summarise.summaries.address, {Meaning::Summary, rank, {part.begin, part.end}});
  }

  void operator()(const plan::Choose& choose) {
    const int rank = choose.means.address.rank();
    if (std::ssize(choose.summaries) != problem_.ranks() ||
        choose.means.bytes != plan::means_bytes(problem_, rank)) {
      fail<PlanError>("rank {} chooses without every rank's summaries or room for their means",
                      rank);
    }
    for (int owner = 0; owner < problem_.ranks(); ++owner) {
      const plan::Summaries layout = plan::lay_out_summaries(problem_, owner);
      if (const std::int64_t bytes = owner == rank ? layout.bytes : layout.shared_bytes;
          bytes > 0) {
        expect(choose.summaries[owner].address, {Meaning::Summary, owner, {0, bytes}});
      }
    }
    chosen_.insert(rank);
  }

  void operator()(const plan::FindCentres& find) {
    contents_.write(
        find.centres,
        {Meaning::Centre, find.centres.rank(), {0, plan::centre_rows(problem_.shape())}});
  }

  void operator()(const plan::Code& code) {
    const RowKind read = code.encodes() ? RowKind::Elements : RowKind::Coded;
    const RowKind written = code.encodes() ? RowKind::Coded : RowKind::Elements;
    for (const plan::CodeRun& run : code.runs) {
      Address to = code.encodes() ? run.coded : run.plain;
      for (Rows rows : contents_.read(code.encodes() ? run.plain : run.coded, run.rows, read)) {
        const int owner = code.encodes() ? run.plain.rank() : rows.centred_by;
        const int tensor = static_cast<int>(rows.meaning) - static_cast<int>(Meaning::Query);
        const std::int64_t row = tensor * problem_.shape().planes() + rows.plane;
        expect(run.centre, {Meaning::Centre, owner, {row, row + 1}});
        rows.centred_by = code.encodes() ? owner : -1;
        contents_.write(to, rows);
        to = at(to, rows.seats.size(), written);
      }
    }
  }

  void check_choices() const {
    for (int rank = 0; rank < problem_.ranks(); ++rank) {
      if (problem_.shard(rank).rows > 0 && !chosen_.contains(rank)) {
        fail<PlanError>("rank {} chooses no blocks", rank);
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

  /// Whether the gate opens each of the rows by its own block.
  bool names(plan::Gate gate, const Rows& rows) const {
    const std::int64_t size = problem_.shape().key_block_size;
    std::int64_t first = gate.first_token;
    bool all_named = gate.plane == rows.plane;
    seating_.for_each_run(rows.seats, [&](TokenRange run) {
      const bool all_in_one_block =
          std::min(first, run.begin) / size == (std::max(first, run.begin) + run.size() - 1) / size;
      all_named = all_named && (first == run.begin || all_in_one_block);
      first += run.size();
    });
    return all_named;
  }

  /// Calls `visit(address, rows)` for what a tensor and its text counterpart hold on every rank.
  template <class Visit>
  void for_each_caller_run(Space tensor, Meaning meaning, const Visit& visit) const {
    const Shape& shape = problem_.shape();
    for (int rank = 0; rank < problem_.ranks(); ++rank) {
      for (const bool is_text : {false, true}) {
        const bool flags = meaning == Meaning::Flag;
        if (flags && !(is_text ? shape.text_padded : problem_.shard(rank).padded)) {
          continue;
        }
        const Address first(rank, text_if(is_text, tensor), 0);
        const SeatRange seats = is_text ? seating_.text() : seating_.shard(rank);
        const std::int64_t planes = flags ? shape.batch : shape.planes();
        for (int plane = 0; plane < planes && !seats.empty(); ++plane) {
          visit(at(first, plane * seats.size(), row_kind(tensor)),
                Rows{meaning, plane, seats, nullptr});
        }
      }
    }
  }

  void expect(Address address, const Rows& wanted) {
    const auto found = contents_.read(address, wanted.seats.size(), wanted.kind());
    require(found.front(), wanted.meaning, wanted.plane, wanted.seats);
  }

  /// Under a dynamic mask, every query but the text's must use the row of its own block.
  void check_mask_row(const plan::QueryRun& run, SeatRange queries) {
    const bool wants_row = problem_.is_dynamic() && queries.begin < problem_.tokens();
    if (wants_row != static_cast<bool>(run.mask_row) ||
        (wants_row && queries.end > problem_.tokens())) {
      fail<PlanError>("queries [{}, {}) {} a mask row", queries.begin, queries.end,
                      wants_row ? "lack" : "must not have");
    }
    if (!wants_row) {
      return;
    }
    seating_.for_each_run(queries, [&](TokenRange tokens) {
      for_each_block(tokens, problem_.shape().query_block_size, [&](std::int64_t block, auto) {
        expect(run.mask_row, {Meaning::MaskRow, run.plane, {block, block + 1}});
      });
    });
    if (has_gates_ && seating_.shard(run.query.rank()).overlap(queries) != queries) {
      fail<PlanError>("gates open for a rank's own queries, and [{}, {}) are not", queries.begin,
                      queries.end);
    }
  }

  bool lie_in_block(SeatRange keys, std::int64_t index) const {
    const std::int64_t size = problem_.shape().key_block_size;
    const TokenRange block =
        TokenRange{index * size, (index + 1) * size}.overlap({0, problem_.tokens()});
    bool inside = true;
    seating_.for_each_run(keys,
                          [&](TokenRange run) { inside = inside && block.overlap(run) == run; });
    return inside;
  }

  /// A mask row must switch keys by their own block, and only a mask row makes gated keys safe.
  void check_block(const plan::QueryRun& queries, const plan::KeyRun& run, const Rows& keys) {
    const bool switched = queries.mask_row && keys.seats.begin < problem_.tokens();
    if (switched ? !lie_in_block(keys.seats, run.block)
                 : keys.gated || (queries.mask_row && run.block >= 0)) {
      fail<PlanError>("keys [{}, {}) are not switched by their own block of the mask",
                      keys.seats.begin, keys.seats.end);
    }
  }

  /// The tokens of a list of keys, each checked to come with its own value and flag.
  Keys read_keys(const plan::QueryRun& queries, std::span<const plan::KeyRun> runs) {
    const int plane = queries.plane;
    std::vector<SeatRange> ranges;
    std::int64_t total = 0;
    for (const plan::KeyRun& run : runs) {
      std::int64_t row = 0;
      for (const Rows& keys : contents_.read(run.key, run.rows, RowKind::Elements)) {
        require(keys, Meaning::Key, plane, keys.seats);
        check_block(queries, run, keys);
        expect(at(run.value, row, RowKind::Elements), {Meaning::Value, plane, keys.seats});
        if (run.valid) {
          const auto batch = static_cast<int>(plane / problem_.shape().heads);
          expect(run.valid + row, {Meaning::Flag, batch, keys.seats});
        } else if (!padded_.intersected(SeatSet(keys.seats)).empty()) {
          fail<PlanError>("keys [{}, {}) are used without their validity flags", keys.seats.begin,
                          keys.seats.end);
        }
        ranges.push_back(keys.seats);
        row += keys.seats.size();
      }
      total += run.rows;
    }
    auto keys = std::make_shared<const SeatSet>(std::move(ranges));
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
      for (Rows other : contents_.read(address, state.seats.size(), RowKind::State)) {
        require(other, Meaning::State, state.plane, state.part(row, other.seats.size()).seats);
        other.keys = count_once(*state.keys, *other.keys);
        row += other.seats.size();
        combined.push_back(other);
      }
      address = at(address, row, RowKind::State);
    }
    return combined;
  }

  void finish(const Rows& state, Address output, Address lse) {
    const auto require_keys = [&](const SeatSet& wanted) {
      if (wanted != *state.keys) {
        const std::int64_t right = wanted.intersected(*state.keys).size();
        fail<PlanError>(
            "of queries [{}, {}) of plane {}, some finish with {} keys missing and {} that the "
            "mask does not keep",
            state.seats.begin, state.seats.end, state.plane, wanted.size() - right,
            state.keys->size() - right);
      }
    };
    const auto bands = problem_.pattern(state.plane).bands();
    std::ptrdiff_t checked = -1;
    seating_.for_each_run(state.seats.overlap({0, problem_.tokens()}), [&](const TokenRange run) {
      for_each_overlap(std::span(&run, 1), bands, [&](TokenRange, std::ptrdiff_t band) {
        if (std::exchange(checked, band) != band) {
          require_keys(kept_for(state.plane, band));
        }
      });
    });
    if (!state.seats.overlap(seating_.text()).empty()) {
      require_keys(SeatSet(SeatRange{0, seating_.text().end}));
    }
    contents_.write(output, {Meaning::Output, state.plane, state.seats});
    if (lse) {
      contents_.write(lse, {Meaning::Lse, state.plane, state.seats});
    }
  }

  const SeatSet& kept_for(int plane, std::ptrdiff_t band) {
    const auto [entry, added] = kept_.try_emplace({problem_.pattern_index(plane), band});
    if (added) {
      entry->second = seating_.with_text(problem_.pattern(plane).keys(band));
    }
    return entry->second;
  }

  const Problem& problem_;
  bool has_gates_;
  Seating seating_;
  std::map<std::pair<int, std::ptrdiff_t>, SeatSet> kept_;  ///< By pattern and band.
  Contents contents_;
  std::set<int> chosen_;  ///< The ranks that have chosen their blocks.
  SeatSet padded_;        ///< The tokens that have validity flags.
};

}  // namespace

void check_dataflow(const Problem& problem, const plan::Plan& plan) {
  Interpreter interpreter(problem, plan.needs_bytes > 0);
  std::size_t index = 0;
  try {
    for (; index < plan.operations.size(); ++index) {
      std::visit(interpreter, plan.operations[index].action);
    }
    if (plan.predicts) {
      interpreter.check_choices();
    } else {
      interpreter.check_outputs();
    }
  } catch (const PlanError& error) {
    if (index == plan.operations.size()) {
      fail<PlanError>("an output is missing or misplaced: {}", error.what());
    }
    fail<PlanError>("operation {}: {}", index, error.what());
  }
}

}  // namespace seqweave::verify
