#include "planner/residency.hpp"

namespace seqweave::planner {
namespace {

using plan::Space;

std::int64_t key_of(int plane, Space tensor, int owner) {
  return (std::int64_t{plane} * plan::kSpaces + static_cast<int>(tensor)) * (kMaxRanks + 1) + owner;
}

}  // namespace

Residency::Residency(const Problem& problem, const Nodes& nodes, const Schedule& schedule)
    : ranks_(problem.ranks()),
      holdings_(ranks_),
      arriving_(schedule.steps.size(), std::vector<std::vector<Piece*>>(ranks_)),
      finishing_(arriving_),
      text_workers_(problem.shape().planes()) {
  static_assert(kText == -1);
  for (int owner = kText; owner < ranks_; ++owner) {
    const bool text = owner == kText;
    keep(text ? TokenSet(problem.text()) : problem.shard(owner).tokens);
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
  for (int step = 0; step < std::ssize(schedule.steps); ++step) {
    for (std::vector<Piece*>& pieces : arriving_[step]) {
      std::ranges::stable_sort(
          pieces, {}, [](const Piece* piece) { return std::pair(piece->plane, piece->tensor); });
      for (Piece* piece : pieces) {
        if (piece->tensor != Space::Query) {
          continue;
        }
        finishing_[piece->last_step][piece->worker].push_back(piece);
        if (piece->owner == kText) {
          text_workers_[piece->plane].push_back(piece->worker);
        }
      }
    }
    for (int node = 0; node < nodes.count(); ++node) {
      choose_gateways(nodes, step, node);
    }
  }
}

void Residency::add_task(const Problem& problem, int step, int worker, const Task& task,
                         bool prune) {
  prune = prune && task.query_owners.front() != kText;
  Holdings& holdings = holdings_[worker].try_emplace(task.plane, ranks_).first->second;
  Piece wanted{.plane = task.plane, .first_step = step, .worker = worker};
  TokenSet demand;
  for (const int owner : task.query_owners) {
    wanted.owner = owner;
    use(holdings, wanted, shard(owner));
    if (prune) {
      const auto [entry, added] = demands_.try_emplace({problem.pattern_index(task.plane), owner});
      if (added) {
        entry->second = problem.pattern(task.plane).keys_of(shard(owner).tokens());
      }
      demand = demand.united(entry->second);
    }
  }
  for (const int owner : task.key_owners) {
    // The worker's own keys cross no link, so they are taken whole.
    const TokenLayout* layout = &shard(owner);
    if (prune && owner != kText && owner != worker) {
      TokenSet kept = demand.intersected(layout->tokens());
      layout = kept == layout->tokens() ? layout : &keep(std::move(kept));
    }
    wanted.owner = owner;
    // An owner has no piece to pass on: its rows are in the caller's tensors.
    wanted.relay = owner == task.relay ? std::nullopt : task.relay;
    for (const Space tensor : {Space::Key, Space::Value}) {
      wanted.tensor = tensor;
      use(holdings, wanted, *layout);
    }
  }
}

void Residency::use(Holdings& holdings, const Piece& wanted, const TokenLayout& layout) {
  if (layout.rows() == 0) {
    return;
  }
  Piece*& piece = holdings.slot(wanted.tensor, wanted.owner);
  if (piece == nullptr) {
    piece = &pieces_.emplace_back(wanted);
    piece->layout = &layout;
    arriving_[wanted.first_step][wanted.worker].push_back(piece);
  }
  piece->last_step = wanted.first_step;
  widen(*piece, layout);
}

void Residency::widen(Piece& piece, const TokenLayout& layout) {
  if (piece.layout != &layout && piece.layout->tokens() != layout.tokens()) {
    piece.layout = &keep(piece.layout->tokens().united(layout.tokens()));
  }
}

/// Where several workers of a node want rows of one owner elsewhere, one of them receives all those
/// rows and passes them on.
void Residency::choose_gateways(const Nodes& nodes, int step, int node) {
  std::map<std::int64_t, std::vector<Piece*>> wanted;
  for (const int worker : nodes.members(node)) {
    for (Piece* piece : arriving_[step][worker]) {
      if (piece->owner != kText && nodes.of(piece->owner) != node && !piece->relay) {
        wanted[key_of(piece->plane, piece->tensor, piece->owner)].push_back(piece);
      }
    }
  }
  for (auto& [unused, pieces] : wanted) {
    // Of those that want most, each owner takes another, which spreads the load over the node.
    std::ranges::rotate(pieces,
                        pieces.begin() + nodes.index(pieces[0]->owner) % std::ssize(pieces));
    Piece* const gateway =
        std::ranges::max(pieces, {}, [](const Piece* piece) { return piece->layout->rows(); });
    for (Piece* piece : pieces) {
      if (piece != gateway) {
        widen(*gateway, *piece->layout);
        piece->relay = gateway->worker;
      }
    }
  }
}

}  // namespace seqweave::planner
