#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <vector>

#include "planner/planner.hpp"
#include "runtime/program.hpp"

namespace seqweave {

/// The programs of recent calls. The host keeps many, so that a model with hundreds of masks plans
/// each once, and the device has the tables of the latest. What it holds may differ between ranks,
/// since planning involves no other rank.
///
/// The host forgets the oldest program first, unless calls cycle through more than it can keep.
class PlanCache {
 public:
  using Key = std::vector<std::uint64_t>;

  struct Entry {
    Key key;
    planner::Strategy strategy;
    runtime::Program program;
  };

  struct Amount {
    std::int64_t programs = 0;
    std::int64_t bytes = 0;
  };

  /// The latest program stays whatever its size.
  struct Limits {
    Amount device;
    Amount host;
  };

  /// For a rank of a group of that size.
  static Limits limits_for(int ranks);

  explicit PlanCache(Limits limits) : limits_(limits) {}

  /// Null if there is none. Like `insert`, it makes room for the program's tables on the device,
  /// and for that waits until the programs that it unloads have run.
  Entry* find(const Key& key);
  /// The key must be new.
  Entry& insert(Entry entry);

  /// The device must have finished with every program.
  void clear();

 private:
  struct Place {
    std::list<Entry>::iterator entry;
    std::int64_t host_bytes = 0;
    std::int64_t last_call = 0;
    bool is_recent = false;
  };

  Entry& make_latest(Place& place);
  void unload_oldest();
  /// `cycle_calls` is how long the latest program was out of use, or 0 if it is not known.
  Key choose_to_forget(std::int64_t cycle_calls) const;
  void forget(const Key& key);

  Limits limits_;
  // Both have the most recently used first. Only programs of the first may be loaded.
  std::list<Entry> recent_;
  std::list<Entry> older_;
  std::map<Key, Place> places_;
  std::map<std::uint64_t, std::int64_t> last_calls_of_forgotten_;  ///< By the hash of the key.
  std::int64_t calls_ = 0;
  std::int64_t device_bytes_ = 0;
  std::int64_t host_bytes_ = 0;
};

}  // namespace seqweave
