#pragma once

#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "base/huge_pages.hpp"
#include "plan/plan.hpp"
#include "planner/schedule.hpp"
#include "planner/token_layout.hpp"

namespace seqweave::planner {

/// The rows of one owner's queries, keys or values in one patch that a worker uses. Keys and values
/// that go round a ring together are one piece, a convoy, whose `owner` is the first of several.
struct Piece {
  int patch = 0;
  int plane = 0;                            ///< That of the patch.
  plan::Space tensor = plan::Space::Query;  ///< Query, Key or Value, for the text too.
  int owner = 0;
  int worker = 0;
  int first_step = 0;
  int last_step = 0;
  const TokenLayout* layout = nullptr;
  /// Another worker's piece from which it is copied, if not from the owner. A new convoy also takes
  /// the pieces that lie behind that one.
  const Piece* source = nullptr;

  // Where it is, filled in as the plan is written.
  plan::Address rows;
  plan::Address travelled;  ///< As they came over the wire; `rows` unless that is coded.
};

/// A piece of queries, with where what comes of them is.
struct Queries : Piece {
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

/// What each worker must hold, and during which steps, to run a schedule. There may be millions of
/// pieces, so they lie in the order in which a plan is written, and are not searched for then.
class Residency {
 public:
  Residency(const Problem& problem, const Nodes& nodes, const Schedule& schedule);
  Residency(const Residency&) = delete;
  Residency& operator=(const Residency&) = delete;

  int steps() const { return static_cast<int>(visits_.size()) / ranks_; }

  /// A piece of queries, and any that lie behind it with their states and results.
  struct QuerySpan {
    Queries* first;
    const TokenLayout* layout;  ///< Of them all.
  };

  /// The pieces of a task, in its order. None is empty.
  struct Operands {
    std::span<const QuerySpan> queries;
    std::span<Piece* const> keys;
    std::span<Piece* const> values;
  };
  /// `task` counts among the worker's tasks of that step.
  Operands operands(int step, int worker, std::size_t task) const;

  /// The pieces that a worker first uses in a step, the queries among them, and the queries that it
  /// last uses there. They are ordered by patch and tensor, and then as in their tasks, so that a
  /// patch's rows can lie together.
  std::span<Piece* const> arriving(int step, int worker) const {
    return visit(step, worker).arriving;
  }
  std::span<Queries* const> starting(int step, int worker) const {
    return visit(step, worker).starting;
  }
  std::span<Queries* const> finishing(int step, int worker) const {
    return visit(step, worker).finishing;
  }

  /// All of an owner's tokens, as its tensors hold them.
  const TokenLayout& shard(int owner) const { return layouts_[owner + 1]; }

  const Patch& patch(int index) const { return patches_[index]; }

  /// The workers that attend a plane's text queries, once for each patch in which they do.
  const std::vector<int>& text_workers(int plane) const { return text_workers_[plane]; }

  /// Where an owner's validity flags start in an array of everyone's, in which each has
  /// [batch][row]. None if all its keys are valid.
  std::optional<std::int64_t> flags_index(int owner) const { return flags_index_[owner + 1]; }
  std::int64_t flags() const { return flags_; }

 private:
  class Maker;

  /// Places in `used_queries_` or in `used_keys_`.
  using Uses = Range<struct UseUnit>;

  /// Of a task. As many values follow the keys.
  struct TaskUses {
    Uses queries;
    Uses keys;
  };

  /// One step of one worker.
  struct Visit {
    std::size_t first_task = 0;  ///< In `tasks_`.
    std::span<Piece*> arriving;
    std::span<Queries*> starting;
    std::vector<Queries*> finishing;
  };

  const Visit& visit(int step, int worker) const { return visits_[step * ranks_ + worker]; }

  int ranks_;
  Patches patches_;
  std::pmr::monotonic_buffer_resource memory_{huge_pages()};  ///< Of pieces and their lists.
  std::deque<TokenLayout> layouts_;  ///< The text, the shards, and then parts and unions of them.
  std::pmr::vector<Visit> visits_{huge_pages()};  ///< By step and worker.
  std::pmr::vector<TaskUses> tasks_{huge_pages()};
  std::pmr::vector<QuerySpan> used_queries_{huge_pages()};
  std::pmr::vector<Piece*> used_keys_{huge_pages()};
  std::vector<std::vector<int>> text_workers_;
  std::vector<std::optional<std::int64_t>> flags_index_;
  std::int64_t flags_ = 0;
};

}  // namespace seqweave::planner
