#include "planner/writer.hpp"

#include <array>
#include <cmath>
#include <optional>

#include "planner/attend_table.hpp"
#include "planner/inputs.hpp"
#include "planner/results.hpp"

namespace seqweave::planner {
namespace {

/// Step n + 2 sets out right after step n is attended, and so travels during step n + 1.
constexpr int kAhead = 2;

/// How full an arena may be for inputs to set out sooner than they must. States and results come on
/// top of this room.
constexpr std::array kRoomShards = {2.8, 2.4, 2.0};

enum class Purpose : std::uint8_t { Sizing, Running };

/// An upload to memory that the call has used before costs its readers a signal and itself a wait.
/// This is enough for Ulysses to do without, but pinned memory is slow to get.
std::int64_t unreused_staging_bytes(const Problem& problem) {
  constexpr double kShards = 4;
  constexpr double kMostBytes = 512 << 20;
  return std::llround(std::min(kShards * mean_shard_bytes(problem), kMostBytes));
}

/// A plan for sizing lacks its launches.
plan::Plan write_steps(const Problem& problem, const Fabric& fabric, const Schedule& schedule,
                       double room_shards, Purpose purpose) {
  const std::int64_t room_bytes = std::llround(room_shards * mean_shard_bytes(problem));
  const int steps = static_cast<int>(schedule.steps.size());
  plan::Builder builder(problem.shape(), problem.ranks(), schedule.overlap,
                        unreused_staging_bytes(problem));
  const Nodes nodes(fabric);
  const Residency residency(problem, nodes, schedule);
  const Draft draft{problem, fabric, nodes, residency, builder};
  Inputs inputs(draft, schedule);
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
        if (purpose == Purpose::Running) {
          add_attend(builder, problem, residency, step, worker, schedule.steps[step][worker],
                     inputs.flags(worker));
        }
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
  for (int rank = 0; rank < problem.ranks(); ++rank) {
    plan.shard_rows.push_back(problem.shard(rank).rows);
  }
  return plan;
}

/// The most room below the first of `kRoomShards` with which the workspace stays under
/// `kMostShards`, if the plan for that first room does not, and less room gets it there.
std::optional<double> find_less_room(const Problem& problem, const Schedule& schedule,
                                     const plan::Plan& roomy) {
  // More ranks have too few heads each for that, and take long to plan.
  constexpr int kMostSizedRanks = 16;
  const auto excess_of = [&](const plan::Plan& plan) {
    return static_cast<double>(workspace_bytes(plan)) / mean_shard_bytes(problem) - kMostShards;
  };
  double excess = excess_of(roomy);
  if (excess <= 0 || schedule.whole_stages || schedule.stages.size() <= kAhead ||
      problem.ranks() > kMostSizedRanks) {
    return std::nullopt;
  }
  for (std::size_t next = 1;
       next < kRoomShards.size() && excess <= kRoomShards[next - 1] - kRoomShards.back(); ++next) {
    excess =
        excess_of(write_steps(problem, roomy.fabric, schedule, kRoomShards[next], Purpose::Sizing));
    if (excess <= 0) {
      return kRoomShards[next];
    }
  }
  return std::nullopt;
}

}  // namespace

plan::Plan write_plan(const Problem& problem, const Fabric& fabric, const Schedule& schedule) {
  plan::Plan roomy = write_steps(problem, fabric, schedule, kRoomShards.front(), Purpose::Running);
  const std::optional<double> less = find_less_room(problem, schedule, roomy);
  if (!less) {
    return roomy;
  }
  roomy = {};
  return write_steps(problem, fabric, schedule, *less, Purpose::Running);
}

}  // namespace seqweave::planner
