#include "planner/residency.hpp"

namespace seqweave::planner {

using plan::Space;

Residency::Residency(const Problem& problem, const Schedule& schedule)
    : ranks_(problem.ranks()),
      pieces_(ranks_),
      arriving_(schedule.steps.size(), std::vector<std::vector<Piece*>>(ranks_)),
      finishing_(arriving_),
      text_workers_(problem.shape().planes()) {
  static_assert(kText == -1);
  for (int owner = kText; owner < ranks_; ++owner) {
    const bool text = owner == kText;
    shards_.push_back(std::make_shared<const TokenLayout>(text ? TokenSet(problem.text())
                                                               : problem.shard(owner).tokens));
    flags_index_.emplace_back();
    if (text ? problem.shape().text_padded : problem.shard(owner).padded) {
      flags_index_.back() = flags_;
      flags_ += problem.shape().batch * shard(owner).rows();
    }
  }
  for (int step = 0; step < std::ssize(schedule.steps); ++step) {
    for (int worker = 0; worker < ranks_; ++worker) {
      for (const Task& task : schedule.steps[step][worker]) {
        add_task(problem, step, worker, task, schedule.prune_by_mask);
      }
    }
  }
  for (int worker = 0; worker < ranks_; ++worker) {
    for (auto& [unused, piece] : pieces_[worker]) {
      arriving_[piece.first_step][worker].push_back(&piece);
      if (piece.tensor == Space::Query) {
        finishing_[piece.last_step][worker].push_back(&piece);
        if (piece.owner == kText) {
          text_workers_[piece.plane].push_back(worker);
        }
      }
    }
  }
}

Residency::Key Residency::key(int worker, int plane, Space tensor, int owner) const {
  return {plane, tensor, owner == kText ? ranks_ : (owner + ranks_ - worker) % ranks_};
}

const Piece* Residency::find(int worker, int plane, Space tensor, int owner) const {
  const auto found = pieces_[worker].find(key(worker, plane, tensor, owner));
  return found == pieces_[worker].end() ? nullptr : &found->second;
}

void Residency::add_task(const Problem& problem, int step, int worker, const Task& task,
                         bool prune) {
  prune = prune && task.query_owners.front() != kText;
  TokenSet demand;
  for (const int owner : task.query_owners) {
    use(step, worker, {task.plane, Space::Query, owner, shards_[owner + 1]});
    if (prune) {
      const auto [entry, added] = demands_.try_emplace({problem.pattern_index(task.plane), owner});
      if (added) {
        entry->second = problem.pattern(task.plane).keys_of(shard(owner).tokens());
      }
      demand = demand.united(entry->second);
    }
  }
  for (const int owner : task.key_owners) {
    auto layout = shards_[owner + 1];
    // The worker's own keys cross no link, so they are taken whole.
    if (prune && owner != kText && owner != worker) {
      layout = std::make_shared<const TokenLayout>(demand.intersected(layout->tokens()));
    }
    for (const Space tensor : {Space::Key, Space::Value}) {
      use(step, worker, {task.plane, tensor, owner, layout, 0, 0, task.relay});
    }
  }
}

void Residency::use(int step, int worker, Piece wanted) {
  if (wanted.layout->rows() == 0) {
    return;
  }
  wanted.first_step = step;
  Piece& piece = pieces_[worker]
                     .try_emplace(key(worker, wanted.plane, wanted.tensor, wanted.owner), wanted)
                     .first->second;
  piece.last_step = step;
  if (piece.layout != wanted.layout) {
    piece.layout =
        std::make_shared<const TokenLayout>(piece.layout->tokens().united(wanted.layout->tokens()));
  }
}

}  // namespace seqweave::planner
