#include "planner/writer.hpp"

#include <cmath>

#include "planner/attend_table.hpp"
#include "planner/inputs.hpp"
#include "planner/results.hpp"

namespace seqweave::planner {
namespace {

/// Step n + 2 sets out right after step n is attended, and so travels during step n + 1.
constexpr int kAhead = 2;

/// `room_bytes` is how full an arena may be for inputs to set out sooner than they must.
plan::Plan write_steps(const Problem& problem, const Fabric& fabric, const Schedule& schedule,
                       std::int64_t room_bytes) {
  const int steps = static_cast<int>(schedule.steps.size());
  plan::Builder builder(problem.shape(), problem.ranks(), schedule.overlap);
  const Residency residency(problem, Nodes(fabric), schedule);
  const Draft draft{problem, fabric, residency, builder};
  Inputs inputs(draft, schedule.gate_keys);
  Results results(draft);
  const auto sets_out = [&](int later, int next) {
    if (later < next + kAhead || schedule.stages.empty()) {
      return later < next + kAhead;
    }
    const int stages = schedule.stages[later] - schedule.stages[next];
    return schedule.whole_stages ? stages < kAhead
                                 : stages <= kAhead && inputs.has_room_for(later, room_bytes);
  };

  int fetched = 0;
  for (int step = -1; step < steps || results.in_flight(); ++step) {
    if (step >= 0 && step < steps) {
      inputs.arrive(step);
      for (int worker = 0; worker < problem.ranks(); ++worker) {
        results.place(step, worker);
        add_attend(builder, problem, residency, step, worker, schedule.steps[step][worker],
                   inputs.flags(worker));
      }
      inputs.release(step);
      results.release_states(step);
    }
    // Inputs take the links before results do: nothing waits for a result until the end. So
    // unpacking the results before those inputs are attended would hold them up.
    while (fetched < steps && sets_out(fetched, step + 1)) {
      inputs.fetch(fetched++);
    }
    results.advance(step, std::max(step + kAhead, fetched - 1));
  }
  plan::Plan plan = std::move(builder).finish();
  plan.needs_bytes = inputs.needs_bytes();
  plan.fabric = fabric;
  return plan;
}

}  // namespace

plan::Plan write_plan(const Problem& problem, const Fabric& fabric, const Schedule& schedule) {
  // In shards of one tensor. Plain Ulysses needs four; states and results come on top of the room.
  constexpr double kMostShards = 3.95;
  constexpr double kRoomShards = 2.8;
  const double shard_bytes =
      static_cast<double>(problem.tokens() * row_bytes(problem.shape(), plan::RowKind::Elements)) *
      problem.shape().planes() / problem.ranks();
  const auto write = [&](double room_shards) {
    return write_steps(problem, fabric, schedule, std::llround(room_shards * shard_bytes));
  };
  const auto excess = [&](const plan::Plan& plan) {
    const auto largest = std::ranges::max(plan.footprints, {}, &plan::Footprint::arena_bytes);
    return static_cast<double>(largest.arena_bytes) / shard_bytes - kMostShards;
  };
  plan::Plan plan = write(kRoomShards);
  const bool uses_room = !schedule.whole_stages && schedule.stages.size() > kAhead;
  if (const double over = excess(plan); uses_room && over > 0 && over < 1) {
    if (plan::Plan smaller = write(kRoomShards - over); excess(smaller) <= 0) {
      return smaller;
    }
  }
  return plan;
}

}  // namespace seqweave::planner
