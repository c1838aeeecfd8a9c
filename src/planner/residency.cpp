#include "planner/residency.hpp"

#include <array>
#include <iterator>
#include <map>
#include <numeric>
#include <type_traits>

#include "planner/gateways.hpp"

namespace seqweave::planner {

using plan::Space;

namespace {

/// Adds the tokens of a piece if they all come later, so that its rows can simply follow.
bool extend(TokenSet& tokens, const Piece& piece) {
  const auto ranges = piece.layout->tokens().ranges();
  if (!tokens.empty() && ranges.front().begin < tokens.ranges().back().end) {
    return false;
  }
  std::ranges::for_each(ranges, [&](TokenRange range) { tokens.append(range); });
  return true;
}

}  // namespace

/// Makes the pieces of a schedule, step by step.
class Residency::Maker {
 public:
  Maker(Residency& made, const Problem& problem, const Nodes& nodes, const Schedule& schedule)
      : made_(made),
        problem_(problem),
        nodes_(nodes),
        schedule_(schedule),
        seats_(static_cast<std::size_t>(problem.ranks()) * schedule.patches.size()) {}

  /// Workers come in order, step after step.
  void add_visit(int step, int worker) {
    Visit& visit = made_.visits_.emplace_back(Visit{made_.tasks_.size()});
    for (const Task& task : schedule_.steps[step][worker]) {
      const Piece common{.patch = task.patch,
                         .plane = schedule_.patches[task.patch].plane,
                         .worker = worker,
                         .first_step = step,
                         .last_step = step};
      const Held held = task.relay ? add_relayed_task(common, *task.relay) : add_task(common, task);
      made_.tasks_.push_back(held.uses);
      if (task.relay || schedule_[task.query_owners].front() != kText) {
        seat(worker, task.patch).latest[step % 2] = held;
      }
    }
    for (std::vector<Piece*>& pieces : fresh_) {
      if (!std::ranges::is_sorted(pieces, {}, &Piece::patch)) {
        std::ranges::stable_sort(pieces, {}, &Piece::patch);
      }
    }
    auto& [queries, keys, values] = fresh_;
    from_owners_.push_back(!queries.empty() ||
                           std::ranges::find(keys, nullptr, &Piece::source) != keys.end());
    visit.starting = list<Queries*>(queries.size());
    std::ranges::transform(queries, visit.starting.begin(),
                           [](Piece* piece) { return static_cast<Queries*>(piece); });
    std::vector<Piece*> both(queries.size() + keys.size());
    std::ranges::merge(queries, keys, both.begin(), {}, &Piece::patch, &Piece::patch);
    visit.arriving = list<Piece*>(both.size() + values.size());
    std::ranges::merge(both, values, visit.arriving.begin(), {}, &Piece::patch, &Piece::patch);
    std::ranges::for_each(fresh_, &std::vector<Piece*>::clear);
  }

  /// Follows the last visit.
  void finish() {
    for (const Seat& own : seats_) {
      for (std::int64_t index = own.waiting.begin; index < own.waiting.end; ++index) {
        made_.used_queries_[index].first->last_step = own.last_relay;
      }
    }
  }

  /// Those of a node's workers that get rows from their owners in a step, with what arrives.
  std::vector<std::span<Piece* const>> fetching(int step, int node) const {
    std::vector<std::span<Piece* const>> queues;
    for (const int worker : nodes_.members(node)) {
      if (from_owners_[step * problem_.ranks() + worker]) {
        queues.push_back(made_.arriving(step, worker));
      }
    }
    return queues;
  }

  /// Gives the piece the layout's tokens too.
  void widen(Piece& piece, const TokenLayout& layout) {
    if (piece.layout != &layout && piece.layout->tokens() != layout.tokens()) {
      piece.layout = &keep(piece.layout->tokens().united(layout.tokens()));
    }
  }

 private:
  struct Held {
    TaskUses uses;
    bool relayed = false;
  };

  /// What one worker has in one patch.
  struct Seat {
    /// By owner + 1, and then by tensor. Relayed pieces are left out, since no task asks again.
    std::span<std::array<Piece*, 3>> pieces;
    std::array<Held, 2> latest;  ///< Its tasks but those of text queries, by their steps' parity.
    Uses waiting;                ///< The queries to which keys are relayed, one by one.
    int last_relay = 0;          ///< The last step in which they are.
  };

  static std::size_t index_of(Space tensor) {
    return static_cast<std::size_t>(tensor) - static_cast<std::size_t>(Space::Query);
  }

  Seat& seat(int worker, int patch) { return seats_[worker * schedule_.patches.size() + patch]; }

  /// Of null pointers, and as lasting as the pieces.
  template <class Item>
  std::span<Item> list(std::size_t size) {
    const std::span items(memory_.allocate_object<Item>(size), size);
    std::ranges::uninitialized_value_construct(items);
    return items;
  }

  /// `wanted` has what the task's pieces have in common.
  Held add_task(Piece wanted, const Task& task) {
    Seat& own = seat(wanted.worker, task.patch);
    if (own.pieces.empty()) {
      own.pieces = list<std::array<Piece*, 3>>(problem_.ranks() + 1);
    }
    const Patch& patch = schedule_.patches[task.patch];
    TaskUses uses = {{std::ssize(made_.used_queries_)}, {std::ssize(made_.used_keys_)}};
    for (const int owner : schedule_[task.query_owners]) {
      wanted.owner = owner;
      wanted.layout = &part(patch, owner);
      if (wanted.layout->rows() > 0) {
        made_.used_queries_.push_back({static_cast<Queries*>(use(own, wanted)), wanted.layout});
      }
    }
    const bool prune = schedule_.prune_by_mask && schedule_[task.query_owners].front() != kText;
    const TokenSet demand =
        prune ? patch.keys_wanted(problem_, schedule_[task.query_owners]) : TokenSet();
    std::vector<Piece*> values;
    values.reserve(schedule_[task.key_owners].size());
    for (const int owner : schedule_[task.key_owners]) {
      wanted.owner = owner;
      // The worker's own keys cross no link, so they are taken whole.
      wanted.layout = is_in_place(problem_, wanted) ? &made_.shard(owner) : &part(patch, owner);
      if (prune && !is_local(wanted)) {
        TokenSet kept = demand.intersected(wanted.layout->tokens());
        wanted.layout = kept == wanted.layout->tokens() ? wanted.layout : &keep(std::move(kept));
      }
      if (wanted.layout->rows() > 0) {
        wanted.tensor = Space::Key;
        made_.used_keys_.push_back(use(own, wanted));
        wanted.tensor = Space::Value;
        values.push_back(use(own, wanted));
      }
    }
    uses.queries.end = std::ssize(made_.used_queries_);
    uses.keys.end = std::ssize(made_.used_keys_);
    made_.used_keys_.insert(made_.used_keys_.end(), values.begin(), values.end());
    return {uses};
  }

  Held add_relayed_task(Piece wanted, int relay) {
    const int before = (wanted.first_step - 1) % 2;
    Seat& own = seat(wanted.worker, wanted.patch);
    Uses queries = own.latest[before].uses.queries;
    if (!own.latest[before].relayed) {
      own.waiting = queries;
      queries = join_queries(queries);
    }
    own.last_relay = wanted.last_step;
    const auto& [held, relayed] = seat(relay, wanted.patch).latest[before];
    auto& used = made_.used_keys_;
    // What was relayed together lies together.
    const TokenLayout* const convoy =
        relayed ? join_keys(std::span(used).subspan(held.keys.begin, held.keys.size())) : nullptr;
    const std::int64_t count = convoy != nullptr ? 1 : held.keys.size();
    const std::int64_t begin = std::ssize(used);
    for (const std::int64_t first : {held.keys.begin, held.keys.end}) {
      for (std::int64_t index = first; index < first + count; ++index) {
        const Piece& source = *used[index];
        if (source.owner != kText) {
          wanted.tensor = source.tensor;
          wanted.owner = source.owner;
          wanted.layout = convoy != nullptr ? convoy : source.layout;
          // An owner has no piece to pass on: its rows are in the caller's tensors.
          wanted.source = is_local(source) ? nullptr : &source;
          used.push_back(add_piece(wanted));
        }
      }
    }
    return {{queries, {begin, std::midpoint(begin, std::ssize(used))}}, true};
  }

  /// Lists queries that start and finish together again, as few spans.
  Uses join_queries(Uses apart) {
    // Each piece has rows of a dynamic mask to itself.
    if (problem_.is_dynamic() || apart.size() < 2) {
      return apart;
    }
    auto& used = made_.used_queries_;
    const std::int64_t begin = std::ssize(used);
    for (std::int64_t index = apart.begin; index < apart.end;) {
      Queries* const first = used[index++].first;
      TokenSet tokens = first->layout->tokens();
      // The worker's own may be in the caller's tensors.
      while (index < apart.end && !is_local(*first) && !is_local(*used[index].first) &&
             extend(tokens, *used[index].first)) {
        ++index;
      }
      used.push_back({first, &share(std::move(tokens))});
    }
    return {begin, std::ssize(used)};
  }

  /// The layout of pieces of keys as a convoy, or null if they must stay apart.
  const TokenLayout* join_keys(std::span<Piece* const> pieces) {
    // Flags are found, and coded rows decoded, owner by owner.
    if (pieces.size() < 2 || problem_.shape().coded_wire) {
      return nullptr;
    }
    TokenSet tokens;
    for (const Piece* piece : pieces) {
      if (made_.flags_index(piece->owner) || !extend(tokens, *piece)) {
        return nullptr;
      }
    }
    return &share(std::move(tokens));
  }

  /// The piece that has those rows in that step, which is new unless an earlier task had it.
  Piece* use(Seat& own, const Piece& wanted) {
    Piece*& piece = own.pieces[wanted.owner + 1][index_of(wanted.tensor)];
    if (piece == nullptr) {
      piece = add_piece(wanted);
    }
    piece->last_step = wanted.last_step;
    widen(*piece, *wanted.layout);
    return piece;
  }

  Piece* add_piece(const Piece& wanted) {
    static_assert(std::is_trivially_destructible_v<Queries>, "no piece is ever destroyed");
    Piece* const piece = wanted.tensor == Space::Query ? memory_.new_object<Queries>(wanted)
                                                       : memory_.new_object<Piece>(wanted);
    return fresh_[index_of(wanted.tensor)].emplace_back(piece);
  }

  /// An owner's tokens in a patch.
  const TokenLayout& part(const Patch& patch, int owner) {
    if (!patch.island || owner == kText) {
      return made_.shard(owner);
    }
    const TokenLayout*& known = parts_[{patch.kind, owner}];
    if (known == nullptr) {
      known = &keep(patch.island->shards[owner]);
    }
    return *known;
  }

  const TokenLayout& keep(TokenSet tokens) {
    return made_.layouts_.emplace_back(std::move(tokens));
  }

  /// Planes join the same owners, and then have one layout for them.
  const TokenLayout& share(TokenSet tokens) {
    const TokenLayout*& known = shared_[{tokens.ranges().front().begin, tokens.size()}];
    if (known == nullptr || known->tokens() != tokens) {
      known = &keep(std::move(tokens));
    }
    return *known;
  }

  Residency& made_;
  std::pmr::polymorphic_allocator<> memory_{&made_.memory_};
  const Problem& problem_;
  const Nodes& nodes_;
  const Schedule& schedule_;
  std::vector<Seat> seats_;                   ///< By worker and patch.
  std::array<std::vector<Piece*>, 3> fresh_;  ///< Of the visit in hand, by tensor.
  std::vector<bool> from_owners_;  ///< By visit: whether any of its pieces is not relayed.
  /// By first token and size.
  std::map<std::pair<std::int64_t, std::int64_t>, const TokenLayout*> shared_;
  std::map<std::pair<int, int>, const TokenLayout*> parts_;  ///< By kind of patch, and owner.
};

Residency::Residency(const Problem& problem, const Nodes& nodes, const Schedule& schedule)
    : ranks_(problem.ranks()), patches_(schedule.patches), text_workers_(problem.shape().planes()) {
  static_assert(kText == -1);
  for (int owner = kText; owner < ranks_; ++owner) {
    const bool text = owner == kText;
    layouts_.emplace_back(text ? TokenSet(problem.text()) : problem.shard(owner).tokens);
    flags_index_.emplace_back();
    if (text ? problem.shape().text_padded : problem.shard(owner).padded) {
      flags_index_.back() = flags_;
      flags_ += problem.shape().batch * shard(owner).rows();
    }
  }
  Maker maker(*this, problem, nodes, schedule);
  visits_.reserve(schedule.steps.size() * ranks_);
  std::size_t count = 0;
  for (const Step& step : schedule.steps) {
    for (const std::vector<Task>& tasks : step) {
      count += tasks.size();
    }
  }
  tasks_.reserve(count);
  for (int step = 0; step < std::ssize(schedule.steps); ++step) {
    for (int worker = 0; worker < ranks_; ++worker) {
      maker.add_visit(step, worker);
    }
  }
  maker.finish();
  Gateways gateways(nodes,
                    [&](Piece& piece, const TokenLayout& layout) { maker.widen(piece, layout); });
  for (int step = 0; step < steps(); ++step) {
    for (int worker = 0; worker < ranks_; ++worker) {
      for (Queries* queries : starting(step, worker)) {
        visits_[queries->last_step * ranks_ + worker].finishing.push_back(queries);
        if (queries->owner == kText) {
          text_workers_[queries->plane].push_back(worker);
        }
      }
    }
    for (int node = 0; nodes.count() > 1 && node < nodes.count(); ++node) {
      gateways.choose(node, maker.fetching(step, node));
    }
  }
}

Residency::Operands Residency::operands(int step, int worker, std::size_t task) const {
  const auto& [queries, keys] = tasks_[visit(step, worker).first_task + task];
  return {std::span(used_queries_).subspan(queries.begin, queries.size()),
          std::span(used_keys_).subspan(keys.begin, keys.size()),
          std::span(used_keys_).subspan(keys.end, keys.size())};
}

}  // namespace seqweave::planner
