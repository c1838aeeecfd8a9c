#include "runtime/program.hpp"

#include <limits>

#include "base/fail.hpp"
#include "plan/planes.hpp"
#include "runtime/ordering.hpp"
#include "runtime/prediction_work.hpp"
#include "runtime/series.hpp"

namespace seqweave::runtime {
namespace {

using plan::Address;
using plan::RowKind;
using plan::Space;
using Work = decltype(Instruction::work);

template <class Entry>
std::size_t bytes_of(const std::vector<Entry>& entries) {
  return entries.capacity() * sizeof(Entry);
}

/// Translates a plan's addresses into the tensors and rows that kernels speak of.
class Translator {
 public:
  Translator(const Problem& problem, int rank, const Kernels& kernels, int processors,
             device::Tables& tables)
      : problem_(problem),
        shape_(problem.shape()),
        element_row_bytes_(row_bytes(shape_, RowKind::Elements)),
        rank_(rank),
        kernels_(kernels),
        processors_(processors),
        tables_(tables) {}

  Work operator()(const plan::Copy& copy) const {
    if (copy.runs.front().to.space() == Space::Staging && reads_tensors(copy)) {
      return plan::list_uploads(copy, shape_, problem_.shard(rank_).rows);
    }
    if (is_tensor(copy.runs.front().from.space())) {
      return pack(copy, kernels::PackDirection::ToArena);
    }
    if (is_tensor(copy.runs.front().to.space())) {
      return pack(copy, kernels::PackDirection::FromArena);
    }
    std::vector<Transfer> transfers;
    transfers.reserve(copy.runs.size());
    for (const plan::CopyRun& run : copy.runs) {
      transfers.push_back({run.from, run.to, run.rows * row_bytes(shape_, run.kind), run.gate});
    }
    if (copy.batch >= 0) {
      return Exchange{copy.batch, std::move(transfers)};
    }
    return transfers;
  }

  Work operator()(const plan::Attend& attend) const {
    kernels::AttentionWork work{.type = shape_.type, .head_dim = static_cast<int>(shape_.head_dim)};
    work.keys.resize(attend.keys.size());
    std::ranges::transform(attend.keys, work.keys.begin(), [&](const plan::KeyRun& run) {
      return kernels::KeyRun{.set = set_of(run.key),
                             .key_row = narrow(row_of(run.key)),
                             .value_row = narrow(row_of(run.value)),
                             .rows = run.rows,
                             .valid_index = narrow(arena_index(run.valid, 1)),
                             .block = run.block};
    });
    const std::int64_t lse_bytes = row_bytes(shape_, RowKind::Lse);
    work.queries.reserve(attend.queries.size());
    for (const plan::QueryRun& run : attend.queries) {
      work.queries.push_back({.batch = narrow(run.plane / shape_.heads),
                              .head = narrow(run.plane % shape_.heads),
                              .rows = narrow(run.rows),
                              .query_set = set_of(run.query),
                              .query_row = narrow(row_of(run.query)),
                              .keys_begin = run.keys_begin,
                              .keys_end = run.keys_end,
                              .output_set = set_of(run.output),
                              .output_row = run.output ? narrow(row_of(run.output)) : 0,
                              .lse_row = run.lse ? row_of(run.lse, lse_bytes) : kernels::kNone,
                              .state_in = arena_index(run.state_in, sizeof(float)),
                              .state_out = arena_index(run.state_out, sizeof(float)),
                              .mask_row = arena_index(run.mask_row, 1)});
    }
    return kernels_.attention->prepare(std::move(work), processors_, tables_);
  }

  Work operator()(const plan::Merge& merge) const {
    std::vector<kernels::MergeRun> runs;
    runs.reserve(merge.runs.size());
    for (const plan::MergeRun& run : merge.runs) {
      runs.push_back({run.states.offset_bytes(), run.output.offset_bytes(), arena_index(run.lse, 1),
                      narrow(run.parts), narrow(run.rows)});
    }
    return kernels_.rows->prepare_merge(runs, shape_.type, narrow(shape_.head_dim), tables_);
  }

  Work operator()(const plan::Summarise& summarise) const {
    return kernels_.prediction->prepare_pool(pool_runs(problem_, rank_, summarise),
                                             tensor_index(Space::Valid), tables_);
  }

  Work operator()(const plan::Choose& choose) const {
    return kernels_.prediction->prepare_choice(choice_work(problem_, rank_, choose), tables_);
  }

  Work operator()(const plan::FindCentres& find) const {
    return kernels_.wire->prepare_centres(find.centres.offset_bytes());
  }

  Work operator()(const plan::Code& code) const {
    std::vector<kernels::CodeRun> runs;
    for (const plan::CodeRun& run : code.runs) {
      std::vector<kernels::PackRun> plain;
      if (code.encodes()) {
        cut_at_planes(run.plain, run.coded, {.rows = run.rows}, plain);
      } else {
        plain.push_back({.rows = narrow(run.rows),
                         .row_bytes = narrow(element_row_bytes_),
                         .arena_offset_bytes = run.plain.offset_bytes()});
      }
      runs.push_back({plain.front(), run.coded.offset_bytes(), run.centre.offset_bytes()});
    }
    using kernels::CodeDirection;
    return kernels_.wire->prepare_code(
        runs, code.encodes() ? CodeDirection::Encode : CodeDirection::Decode, shape_.type,
        narrow(shape_.head_dim), tables_);
  }

 private:
  static std::int32_t narrow(std::int64_t index) {
    if (index > std::numeric_limits<std::int32_t>::max()) {
      fail("the problem needs row {} of one buffer; expected fewer than 2^31", index);
    }
    return static_cast<std::int32_t>(index);
  }

  static int set_of(Address address) {
    if (!is_tensor(address.space())) {
      return address ? kArenaSet : kCallerSet;
    }
    return is_text(address.space()) ? kTextSet : kCallerSet;
  }

  static std::int64_t arena_index(Address address, std::int64_t unit_bytes) {
    return address ? address.offset_bytes() / unit_bytes : kernels::kNone;
  }

  std::int64_t plane_rows(Space tensor) const {
    const Shard& shard = problem_.shard(rank_);
    if (tensor == Space::MaskRows) {
      return shard.query_blocks.size();
    }
    return is_text(tensor) ? shape_.text_tokens : shard.rows;
  }

  /// Within its plane, for a tensor.
  std::int64_t row_of(Address address, std::int64_t bytes_a_row) const {
    const std::int64_t row = address.offset_bytes() / bytes_a_row;
    return is_tensor(address.space()) ? row % plane_rows(address.space()) : row;
  }

  std::int64_t row_of(Address address) const { return row_of(address, element_row_bytes_); }

  void cut_at_planes(Address tensor, Address other, const plan::CopyRun& run,
                     std::vector<kernels::PackRun>& runs) const {
    const auto add = [&](const plan::PlanePart& part) {
      runs.push_back({.tensor = tensor_index(tensor.space()),
                      .batch = narrow(part.batch),
                      .head = narrow(part.head),
                      .first_row = narrow(part.first_row),
                      .rows = narrow(part.rows),
                      .row_bytes = narrow(row_bytes(shape_, run.kind)),
                      .arena_offset_bytes = other.offset_bytes() + part.bytes_before});
    };
    plan::for_each_plane_part(run, tensor, shape_, plane_rows(tensor.space()), add);
  }

  Work pack(const plan::Copy& copy, kernels::PackDirection direction) const {
    const bool to_arena = direction == kernels::PackDirection::ToArena;
    std::vector<kernels::PackRun> runs;
    for (const plan::CopyRun& run : copy.runs) {
      cut_at_planes(to_arena ? run.from : run.to, to_arena ? run.to : run.from, run, runs);
    }
    return kernels_.rows->prepare_pack(runs, direction, tables_);
  }

  const Problem& problem_;
  Shape shape_;
  std::int64_t element_row_bytes_;
  int rank_;
  const Kernels& kernels_;
  int processors_;
  device::Tables& tables_;
};

}  // namespace

std::int64_t Program::host_bytes() const {
  std::size_t bytes =
      sizeof(Program) + bytes_of(footprints) + bytes_of(instructions) + bytes_of(job);
  for (const Instruction& instruction : instructions) {
    bytes += bytes_of(instruction.waits.near) + bytes_of(instruction.waits.far) +
             bytes_of(instruction.series);
    if (const auto* const transfers = std::get_if<std::vector<Transfer>>(&instruction.work)) {
      bytes += bytes_of(*transfers);
    } else if (const auto* const uploads = std::get_if<std::vector<Upload>>(&instruction.work)) {
      bytes += bytes_of(*uploads);
    } else if (const auto* const exchange = std::get_if<Exchange>(&instruction.work)) {
      bytes += bytes_of(exchange->transfers);
    }
  }
  return tables.bytes() + static_cast<std::int64_t>(bytes);
}

Kernels Kernels::load(std::string_view attention_kernel, device::Context& context) {
  return {kernels::make_attention_kernel(attention_kernel, context),
          kernels::make_row_kernels(context), kernels::make_prediction_kernels(context),
          kernels::make_wire_kernels(context)};
}

Program compile(const Problem& problem, const plan::Plan& plan, int rank, device::Context& context,
                const Kernels& kernels, int processors) {
  if (kNeedsWritten + plan.operations.size() >= kSignalsPerCall) {
    fail("the plan has {} operations; expected fewer than {}", plan.operations.size(),
         kSignalsPerCall);
  }
  Program program{.shape = plan.shape,
                  .in_place = problem.shard(rank).in_place,
                  .footprints = plan.footprints,
                  .needs_bytes = plan.needs_bytes,
                  .query_blocks = problem.shard(rank).query_blocks.size()};
  program.last_run = context.make_event();
  program.row_order = program.tables.add(problem.shard(rank).caller_rows);

  const Translator translator(problem, rank, kernels, processors, program.tables);
  for (const plan::Operation& operation : plan.operations) {
    if (operation.rank != rank) {
      continue;
    }
    const auto* const attend = std::get_if<plan::Attend>(&operation.action);
    if (attend != nullptr && !problem.is_dynamic()) {
      program.pairs += count_pairs(*attend);
    }
    Instruction instruction{.lane = operation.lane,
                            .work = std::visit(translator, operation.action)};
    if (operation.lane == plan::Lane::Receive && plan.needs_bytes == 0) {
      instruction.series = extract_series(std::get<std::vector<Transfer>>(instruction.work));
    }
    program.instructions.push_back(std::move(instruction));
  }
  add_ordering(program, plan, rank, context.is_synchronous());
  return program;
}

}  // namespace seqweave::runtime
