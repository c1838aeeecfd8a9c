#pragma once

#include <map>
#include <vector>

#include "planner/draft.hpp"
#include "planner/routing.hpp"

namespace seqweave::planner {

/// Writes the operations that take results to the callers' tensors: outputs go home, and text
/// that several workers attended is merged by one of them, so that all ranks get the same bits.
class Results {
 public:
  explicit Results(const Draft& draft);

  /// Decides where the states and results of a worker's step go, before that step is written.
  void place(int step, int worker);

  /// Frees the states that `step` was the last to use.
  void release_states(int step);

  /// Unpacks and merges what is due, and sends what `step` finished, to be due after a later step.
  /// If that is little, it goes with the next wave instead.
  void advance(int step, int due_step);

  bool in_flight() const { return !due_.empty(); }

 private:
  /// Finished rows of one plane and owner, in an arena.
  struct Finished {
    int plane;
    int owner;
    const TokenLayout* layout;
    plan::Address output;
    plan::Address lse;
  };

  /// The partial states of one plane's text, on the rank that merges them.
  struct Partials {
    plan::Address states;
    std::int64_t placed = 0;
  };

  /// What is done once the transfers of an earlier step have had time to land.
  struct Due {
    std::map<int, plan::Copy> unpacks;  ///< By rank.
    std::vector<int> merged_planes;
    std::vector<plan::Address> buffers;

    void add(const Due& later);
  };

  plan::Address allocate(int rank, std::int64_t rows, plan::RowKind kind);
  void place_states(int step, int worker);
  void place_partial(int worker, Queries& piece);
  bool has_attended_all(int step) const;
  void take_in(int step, Due due);
  void send(int step, int due_step);
  void merge(const std::vector<int>& planes);
  void deliver(const Finished& finished, int rank);

  const Draft& draft_;
  std::vector<Finished> finished_;
  Transfers transfers_;
  std::map<int, Partials> partials_;                  ///< By plane.
  std::vector<int> unmerged_planes_;                  ///< Whose partial states have all landed.
  Due pending_;                                       ///< Of the next wave.
  std::int64_t pending_bytes_ = 0;                    ///< Of its buffers in the arenas.
  std::map<int, Due> due_;                            ///< By step.
  std::map<int, std::vector<plan::Address>> states_;  ///< By last step.
};

}  // namespace seqweave::planner
