#include <limits>
#include <ranges>

#include "base/fail.hpp"
#include "verify/accesses.hpp"
#include "verify/verify.hpp"

namespace seqweave::verify {
namespace {

using plan::Lane;
using plan::RowKind;
using plan::Space;

std::int64_t capacity_bytes(const Problem& problem, const plan::Plan& plan, plan::Address address) {
  const Space space = address.space();
  if (space == Space::Wire) {
    return std::numeric_limits<std::int64_t>::max();
  }
  if (!is_tensor(space)) {
    const plan::Footprint& footprint = plan.footprints[address.rank()];
    return space == Space::Arena ? footprint.arena_bytes : footprint.staging_bytes;
  }
  const Shape& shape = problem.shape();
  const RowKind kind = row_kind(space);
  const Shard& shard = problem.shard(address.rank());
  const std::int64_t video_rows = space == Space::MaskRows ? shard.query_blocks.size() : shard.rows;
  const std::int64_t tokens = is_text(space) ? shape.text_tokens : video_rows;
  return (kind == RowKind::Byte ? shape.batch : shape.planes()) * tokens * row_bytes(shape, kind);
}

/// Whether a lane can touch that memory in that way.
bool reaches(const Problem& problem, const Fabric& fabric, const plan::Operation& operation,
             const Access& access) {
  const Space space = access.address.space();
  const int holder = access.address.rank();
  const bool own = holder == operation.rank;
  const Route route =
      access.writes ? fabric.route(operation.rank, holder) : fabric.route(holder, operation.rank);
  if (operation.lane == Lane::Send && is_tensor(space)) {
    const auto& runs = std::get<plan::Copy>(operation.action).runs;
    return own && !access.writes && space <= Space::Value && access.kind == RowKind::Elements &&
           !fabric.has_routers && problem.shard(holder).in_place &&
           runs.front().to.space() == Space::Staging;
  }
  if (operation.lane == Lane::Send) {
    return own ? space == (access.writes ? Space::Staging : Space::Arena)
               : access.writes && space == Space::Arena && route == Route::Direct;
  }
  if (operation.lane == Lane::Receive) {
    return access.writes ? own && space == Space::Arena
                         : !own && space == Space::Staging && route == Route::Staged;
  }
  if (operation.lane == Lane::Network && batch_of(operation) < 0) {
    return space == Space::Arena && (access.writes ? !own && route == Route::Put : own);
  }
  if (operation.lane == Lane::Network && space == Space::Wire) {
    const int receiver = access.address.receiver();
    return receiver < fabric.ranks && receiver != holder &&
           fabric.route(holder, receiver) == Route::Message &&
           operation.rank == (access.writes ? holder : receiver);
  }
  if (operation.lane == Lane::Network) {
    return own && space == Space::Arena;
  }
  if (!own || !is_tensor(space)) {
    return own && space == Space::Arena;
  }
  const bool is_result =
      space == Space::Output || space == Space::TextOutput || row_kind(space) == RowKind::Lse;
  const bool may_address = std::holds_alternative<plan::Copy>(operation.action) ||
                           std::holds_alternative<plan::Code>(operation.action) ||
                           (std::holds_alternative<plan::Attend>(operation.action) &&
                            problem.shard(operation.rank).in_place);
  return may_address && access.writes == is_result && access.kind == row_kind(space);
}

void check_attend(const plan::Attend& attend, std::size_t index) {
  for (const plan::QueryRun& run : attend.queries) {
    if (run.keys_begin < 0 || run.keys_begin > run.keys_end ||
        run.keys_end > std::ssize(attend.keys)) {
      fail<PlanError>("operation {} names keys [{}, {}) of a table of {}", index, run.keys_begin,
                      run.keys_end, attend.keys.size());
    }
    if (static_cast<bool>(run.output) == static_cast<bool>(run.state_out)) {
      fail<PlanError>("operation {} must write either a state or an output for each query", index);
    }
  }
}

}  // namespace

void check_structure(const Problem& problem, const plan::Plan& plan) {
  if (plan.ranks() != problem.ranks()) {
    fail<PlanError>("the plan has {} ranks and the problem {}", plan.ranks(), problem.ranks());
  }
  if (plan.fabric.ranks != plan.ranks() ||
      std::ssize(plan.fabric.routes) != plan.ranks() * plan.ranks()) {
    fail<PlanError>("the plan must have a route for each pair of its ranks");
  }
  const auto is_operation = [&](std::int32_t index) {
    return index >= 0 && index < std::ssize(plan.operations);
  };
  if (std::ssize(plan.ends) != plan.ranks() ||
      !std::ranges::all_of(plan.ends | std::views::join, is_operation)) {
    fail<PlanError>("the plan must list, for each rank, operations after which it ends");
  }
  for (std::size_t index = 0; index < plan.operations.size(); ++index) {
    const plan::Operation& operation = plan.operations[index];
    if (operation.rank < 0 || operation.rank >= plan.ranks() ||
        (operation.lane != Lane::Compute &&
         !std::holds_alternative<plan::Copy>(operation.action)) ||
        (operation.lane != Lane::Network && batch_of(operation) >= 0)) {
      fail<PlanError>("operation {} has no queue that could run it", index);
    }
    // Lanes may share a hardware queue, which then runs them in the plan's order.
    for (const std::int32_t earlier : operation.after) {
      if (earlier < 0 || static_cast<std::size_t>(earlier) >= index) {
        fail<PlanError>("deadlock: operation {} waits for operation {}, which is not before it",
                        index, earlier);
      }
    }
    if (const auto* attend = std::get_if<plan::Attend>(&operation.action)) {
      check_attend(*attend, index);
    }
    for_each_access(plan.shape, operation, [&](const Access& access) {
      if (access.address.rank() >= plan.ranks() ||
          !reaches(problem, plan.fabric, operation, access)) {
        fail<PlanError>("operation {} of rank {} cannot {} {}", index, operation.rank,
                        access.writes ? "write" : "read", to_text(access.address));
      }
      const std::int64_t bytes = access.rows * row_bytes(plan.shape, access.kind);
      const std::int64_t capacity = capacity_bytes(problem, plan, access.address);
      const std::int64_t reserved = access.address.space() == Space::Staging ? plan.needs_bytes : 0;
      if (bytes <= 0 || access.address.offset_bytes() < reserved ||
          access.address.offset_bytes() + bytes > capacity) {
        fail<PlanError>("operation {} is out of bounds: {} bytes at {}, which has {}", index, bytes,
                        to_text(access.address), capacity);
      }
    });
  }
}

}  // namespace seqweave::verify
