#include "planner/tiling.hpp"

namespace seqweave::planner {
namespace {

Ranks owners_in(const std::vector<Ranks>& by_slice, Slices slices) {
  Ranks found;
  for (std::int64_t slice = slices.begin; slice < slices.end; ++slice) {
    found.insert(found.end(), by_slice[slice].begin(), by_slice[slice].end());
  }
  return found;
}

std::vector<Ranks> holders_among(std::vector<Ranks> by_slice, const Island& island) {
  for (Ranks& owners : by_slice) {
    std::erase_if(owners, [&](int owner) { return island.rows[owner] == 0; });
  }
  return by_slice;
}

}  // namespace

Tiler::Tiler(const Problem& problem, const Deal& deal, int slices,
             const std::function<int(int, int)>& slice_of)
    : deal_(deal),
      ranks_(problem.ranks()),
      has_text_(problem.shape().text_tokens > 0),
      owners_(ranks_, std::vector<Ranks>(slices)) {
  for (int worker = 0; worker < ranks_; ++worker) {
    for (int distance = 0; distance < ranks_; ++distance) {
      const int owner = (worker + distance) % ranks_;
      owners_[worker][slice_of(worker, owner)].push_back(owner);
    }
  }
}

void Tiler::add(const Round& round, const Tiling& tiling, Schedule& schedule,
                bool head_start) const {
  std::vector<Step>& steps = schedule.steps;
  const std::size_t added = tiling.size() - (head_start ? 1 : 0);
  steps.insert(steps.end(), added, Step(ranks_));
  std::vector<Step*> filled(head_start ? 1 : 0, steps.data());
  for (Step& step : std::span(steps).last(added)) {
    filled.push_back(&step);
  }
  for (const int patch : round) {
    std::vector<bool> done(ranks_);
    for (const int worker : deal_.assignment[patch]) {
      if (!done[worker]) {
        add_job(patch, worker, tiling, filled, schedule);
      }
      done[worker] = true;
    }
  }
}

bool Tiler::covers_text(int patch, int worker) const {
  const int plane = deal_.patches[patch].plane;
  return (patch == 0 || deal_.patches[patch - 1].plane != plane) &&
         worker == deal_.assignment[patch][plane % ranks_];
}

void Tiler::add_job(int patch, int worker, const Tiling& tiling, std::span<Step* const> steps,
                    Schedule& schedule) const {
  const auto& island = deal_.patches[patch].island;
  const std::vector<Ranks> holders =
      island ? holders_among(owners_[worker], *island) : std::vector<Ranks>();
  const std::vector<Ranks>& all = island ? holders : owners_[worker];
  std::vector<Ranks> attended = all;
  for (Ranks& owners : attended) {
    std::erase_if(owners, [&](int owner) { return deal_.assignment[patch][owner] != worker; });
  }
  std::int64_t arrived = 0;
  for (std::size_t step = 0; step < tiling.size(); ++step) {
    Slices fresh = {arrived, arrived};
    std::vector<std::pair<Ranks, Ranks>> tasks(1);  // The owners of queries, and those of keys.
    for (const Tile& tile : tiling[step]) {
      tasks.emplace_back(owners_in(attended, tile.queries), owners_in(all, tile.keys));
      if (has_text_ && tile.keys.begin == 0) {
        tasks.back().second.push_back(kText);
      }
      arrived = fresh.end = std::max(arrived, tile.keys.end);
    }
    // No key is fetched for text queries: each worker covers the owners whose queries it has.
    if (has_text_) {
      tasks[0] = {{kText}, owners_in(attended, fresh)};
      if (step == 0 && covers_text(patch, worker)) {
        tasks[0].second.push_back(kText);
      }
    }
    for (auto& [queries, keys] : tasks) {
      if (!queries.empty() && !keys.empty()) {
        (*steps[step])[worker].push_back(
            {patch, schedule.add(std::move(queries)), schedule.add(std::move(keys))});
      }
    }
  }
}

void drop_empty_steps(Schedule& schedule) {
  for (std::ptrdiff_t step = std::ssize(schedule.steps) - 1; step >= 0; --step) {
    if (std::ranges::all_of(schedule.steps[step], &std::vector<Task>::empty)) {
      schedule.steps.erase(schedule.steps.begin() + step);
      schedule.stages.erase(schedule.stages.begin() + step);
    }
  }
}

}  // namespace seqweave::planner
