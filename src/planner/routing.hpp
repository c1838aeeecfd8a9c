#pragma once

#include <vector>

#include "plan/builder.hpp"
#include "problem/fabric.hpp"

namespace seqweave::planner {

/// Adds `run` to a table, as part of the last run if it continues that.
void append_run(std::vector<plan::CopyRun>& runs, const plan::CopyRun& run, const Shape& shape);

/// Runs between ranks, by sender.
using Transfers = std::vector<std::vector<plan::CopyRun>>;

/// Whether a wave of transfers has others before and after it that keep the links busy.
enum class Timing : std::uint8_t { Covered, Exposed };

/// What decides how finely a wave is cut where it is staged.
struct Slicing {
  Timing timing = Timing::Covered;
  double shard_bytes = 0;  ///< The layer's `mean_shard_bytes`.
};

/// One rank's share of one tensor.
double mean_shard_bytes(const Problem& problem);

/// What one sender has put into its staging memory.
struct Staged {
  plan::Address buffer;               ///< For the caller to release.
  std::vector<ByteRange> sources;     ///< Sorted and disjoint.
  std::vector<plan::Address> places;  ///< Where each of those begins in the buffer.
};

/// Adds the operations that carry runs to the arenas of other ranks, each by its pair's route, and
/// then `forwards`, which may read what those wrote. Staged rows go up once, however many ranks
/// want them, or not at all if they come from staging memory. Equal runs enter another node once.
/// Returns what is staged by each sender of `runs`, and then by each of `forwards`, if it has any.
std::vector<Staged> add_transfers(plan::Builder& builder, const Fabric& fabric, Slicing slicing,
                                  Transfers runs, Transfers forwards = {});

}  // namespace seqweave::planner
