#pragma once

#include <deque>
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "plan/plan.hpp"
#include "planner/schedule.hpp"
#include "planner/token_layout.hpp"

namespace seqweave::planner {

/// The rows of one owner's queries, keys or values in one plane that a worker uses.
struct Piece {
  int plane = 0;
  plan::Space tensor = plan::Space::Query;  ///< Query, Key or Value, for the text too.
  int owner = 0;
  const TokenLayout* layout = nullptr;
  int first_step = 0;
  int last_step = 0;
  std::optional<int> relay;  ///< The worker from whose piece it is copied, if not from the owner.
  int worker = 0;

  // Where things are, filled in as the plan is written. All but two are for queries.
  plan::Address rows;
  plan::Address travelled;  ///< As they came over the wire; `rows` unless that is coded.
  plan::Address mask_rows;  ///< All of the owner's for this plane, if the mask is dynamic.
  plan::Address state;      ///< Carried between steps, if there are several.
  plan::Address result;     ///< Written by the last step: outputs, or states if `partial`.
  plan::Address lse;
  bool partial = false;  ///< Whether other workers attend these queries to other keys.
};

inline bool is_local(const Piece& piece) {
  return piece.owner == piece.worker || piece.owner == kText;
}

/// Whether the worker reads the piece from the caller's tensors.
inline bool is_in_place(const Problem& problem, const Piece& piece) {
  return is_local(piece) && problem.shard(piece.worker).in_place;
}

/// What each worker must hold, and during which steps, to run a schedule.
class Residency {
 public:
  Residency(const Problem& problem, const Nodes& nodes, const Schedule& schedule);
  Residency(const Residency&) = delete;
  Residency& operator=(const Residency&) = delete;

  int steps() const { return static_cast<int>(arriving_.size()); }

  /// A worker's pieces of one plane. There may be millions in all, so finding one is an index.
  class Holdings {
   public:
    explicit Holdings(int ranks) : pieces_(kTensors * (ranks + std::size_t{1})) {}

    /// Null if the worker needs none of those rows.
    const Piece* find(plan::Space tensor, int owner) const { return pieces_[index(tensor, owner)]; }
    Piece*& slot(plan::Space tensor, int owner) { return pieces_[index(tensor, owner)]; }

   private:
    static constexpr int kTensors = 3;
    static int index(plan::Space tensor, int owner) {
      return (owner + 1) * kTensors + static_cast<int>(tensor) -
             static_cast<int>(plan::Space::Query);
    }

    std::vector<Piece*> pieces_;
  };

  /// The worker must have a task in that plane.
  const Holdings& holdings(int worker, int plane) const { return holdings_[worker].at(plane); }

  /// The pieces that a worker first uses in a step, and the queries that it last uses there. They
  /// are ordered by plane and tensor, and then as in their tasks, so that a plane's rows lie
  /// together.
  const std::vector<Piece*>& arriving(int step, int worker) const {
    return arriving_[step][worker];
  }
  const std::vector<Piece*>& finishing(int step, int worker) const {
    return finishing_[step][worker];
  }

  /// All of an owner's tokens, as its tensors hold them.
  const TokenLayout& shard(int owner) const { return layouts_[owner + 1]; }

  /// The workers that attend a plane's text queries.
  const std::vector<int>& text_workers(int plane) const { return text_workers_[plane]; }

  /// Where an owner's validity flags start in an array of everyone's, in which each has
  /// [batch][row]. None if all its keys are valid.
  std::optional<std::int64_t> flags_index(int owner) const { return flags_index_[owner + 1]; }
  std::int64_t flags() const { return flags_; }

 private:
  void add_task(const Problem& problem, int step, int worker, const Task& task, bool prune);
  /// Notes that a step uses the `layout` of what `wanted` names.
  void use(Holdings& holdings, const Piece& wanted, const TokenLayout& layout);
  const TokenLayout& keep(TokenSet tokens) { return layouts_.emplace_back(std::move(tokens)); }
  void widen(Piece& piece, const TokenLayout& layout);
  void choose_gateways(const Nodes& nodes, int step, int node);

  int ranks_;
  std::deque<TokenLayout> layouts_;  ///< The text, the shards, and then parts of them.
  std::deque<Piece> pieces_;
  std::vector<std::unordered_map<int, Holdings>> holdings_;  ///< By worker and plane.
  std::vector<std::vector<std::vector<Piece*>>> arriving_;
  std::vector<std::vector<std::vector<Piece*>>> finishing_;
  std::vector<std::vector<int>> text_workers_;
  std::vector<std::optional<std::int64_t>> flags_index_;
  std::int64_t flags_ = 0;
  /// The keys that an owner's queries attend to, by pattern and owner.
  std::map<std::pair<int, int>, TokenSet> demands_;
};

}  // namespace seqweave::planner
