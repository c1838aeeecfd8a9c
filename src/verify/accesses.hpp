#pragma once

#include <variant>

#include "plan/plan.hpp"

namespace seqweave::verify {

/// Negative unless the operation sends or receives messages.
inline std::int32_t batch_of(const plan::Operation& operation) {
  const auto* const copy = std::get_if<plan::Copy>(&operation.action);
  return copy != nullptr ? copy->batch : -1;
}

/// Whether `rank` can learn that an operation has finished.
inline bool can_signal(const plan::Plan& plan, std::int32_t operation, int rank) {
  const int sender = plan.operations[operation].rank;
  return sender == rank || plan.fabric.route(sender, rank) != Route::Message;
}

struct Access {
  plan::Address address;
  std::int64_t rows;
  plan::RowKind kind;
  bool writes;
};

/// Calls `visit(access)` for everything that an operation reads and writes.
template <class Visit>
void for_each_access(const Shape& shape, const plan::Operation& operation, const Visit& visit) {
  using plan::RowKind;
  const auto optional = [&](Access access) {
    if (access.address) {
      visit(access);
    }
  };
  if (const auto* copy = std::get_if<plan::Copy>(&operation.action)) {
    for (const plan::CopyRun& run : copy->runs) {
      visit(Access{run.from, run.rows, run.kind, false});
      visit(Access{run.to, run.rows, run.kind, true});
    }
  } else if (const auto* attend = std::get_if<plan::Attend>(&operation.action)) {
    for (const plan::KeyRun& run : attend->keys) {
      visit(Access{run.key, run.rows, RowKind::Elements, false});
      visit(Access{run.value, run.rows, RowKind::Elements, false});
      optional({run.valid, run.rows, RowKind::Byte, false});
    }
    for (const plan::QueryRun& run : attend->queries) {
      visit(Access{run.query, run.rows, RowKind::Elements, false});
      optional({run.mask_row, 1, RowKind::MaskRow, false});
      // A state that continues in place is one access: the rows that write it are its readers.
      if (run.state_in != run.state_out) {
        optional({run.state_in, run.rows, RowKind::State, false});
      }
      optional({run.state_out, run.rows, RowKind::State, true});
      optional({run.output, run.rows, RowKind::Elements, true});
      optional({run.lse, run.rows, RowKind::Lse, true});
    }
  } else if (const auto* summarise = std::get_if<plan::Summarise>(&operation.action)) {
    visit(Access{summarise->summaries.address, summarise->summaries.bytes, RowKind::Byte, true});
  } else if (const auto* choose = std::get_if<plan::Choose>(&operation.action)) {
    for (const plan::Extent& summaries : choose->summaries) {
      optional({summaries.address, summaries.bytes, RowKind::Byte, false});
    }
    visit(Access{choose->means.address, choose->means.bytes, RowKind::Byte, true});
  } else if (const auto* find = std::get_if<plan::FindCentres>(&operation.action)) {
    visit(Access{find->centres, plan::centre_rows(shape), RowKind::Elements, true});
  } else if (const auto* code = std::get_if<plan::Code>(&operation.action)) {
    for (const plan::CodeRun& run : code->runs) {
      visit(Access{run.centre, 1, RowKind::Elements, false});
      visit(Access{run.plain, run.rows, RowKind::Elements, !code->encodes()});
      visit(Access{run.coded, run.rows, RowKind::Coded, code->encodes()});
    }
  } else {
    for (const plan::MergeRun& run : std::get<plan::Merge>(operation.action).runs) {
      visit(Access{run.states, run.parts * run.rows, RowKind::State, false});
      visit(Access{run.output, run.rows, RowKind::Elements, true});
      optional({run.lse, run.rows, RowKind::Lse, true});
    }
  }
}

}  // namespace seqweave::verify
