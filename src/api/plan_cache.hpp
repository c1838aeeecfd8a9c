#pragma once

#include <cstdint>
#include <list>
#include <vector>

#include "planner/planner.hpp"
#include "runtime/program.hpp"

namespace seqweave {

/// The programs of recent calls, bounded in number and in bytes. What it holds may differ between
/// ranks, since planning involves no other rank.
class PlanCache {
 public:
  struct Entry {
    std::vector<std::uint64_t> key;
    planner::Strategy strategy;
    runtime::Program program;
  };

  /// Null if there is none.
  Entry* find(const std::vector<std::uint64_t>& key);
  Entry& insert(Entry entry);

  /// The device must have finished with every program.
  void clear();

 private:
  std::list<Entry> entries_;  ///< The most recently used first.
  std::int64_t table_bytes_ = 0;
};

}  // namespace seqweave
