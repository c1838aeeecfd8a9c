#pragma once

#include <functional>
#include <span>
#include <vector>

#include "planner/rounds.hpp"
#include "planner/schedule.hpp"

namespace seqweave::planner {

/// Seen from a worker, the owners fall into slices, the nearest first.
using Slices = Range<struct SliceUnit>;

/// Some slices' queries attend to some slices' keys. The text's keys are in slice 0.
struct Tile {
  Slices queries;
  Slices keys;
};

/// The tiles of each step of a round. Together they cover each pair of slices once.
using Tiling = std::vector<std::vector<Tile>>;

/// Turns the tiles of rounds into tasks.
class Tiler {
 public:
  /// `slice_of(worker, owner)` is below `slices`.
  Tiler(const Problem& problem, const Deal& deal, int slices,
        const std::function<int(int, int)>& slice_of);

  /// Appends the steps of a round. With `head_start`, its first goes into the first of all steps.
  void add(const Round& round, const Tiling& tiling, Schedule& schedule,
           bool head_start = false) const;

 private:
  /// Whether it is the one that attends the text to itself in that plane.
  bool covers_text(int patch, int worker) const;
  void add_job(int patch, int worker, const Tiling& tiling, std::span<Step* const> steps,
               Schedule& schedule) const;

  const Deal& deal_;
  int ranks_;
  bool has_text_;
  std::vector<std::vector<Ranks>> owners_;  ///< By worker and slice.
};

/// Every step must have its stage.
void drop_empty_steps(Schedule& schedule);

}  // namespace seqweave::planner
