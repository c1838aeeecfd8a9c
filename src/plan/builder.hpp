#pragma once

#include <map>
#include <span>
#include <unordered_map>
#include <vector>

#include "base/byte_map.hpp"
#include "plan/plan.hpp"

namespace seqweave::plan {

/// Writes a plan as if it were one sequential program. It places buffers, reuses their memory,
/// and derives each operation's dependencies from the bytes that it reads and writes.
class Builder {
 public:
  /// Unless `overlap`, a rank's kernels and transfers also wait for each other, in order.
  Builder(const Shape& shape, int ranks, bool overlap = true);

  const Shape& shape() const { return plan_.shape; }
  std::int64_t bytes(std::int64_t rows, RowKind kind = RowKind::Elements) const {
    return rows * (kind == RowKind::Elements ? element_row_bytes_ : row_bytes(plan_.shape, kind));
  }

  /// A buffer in an arena or in staging memory, aligned to 256 bytes and to whole element rows.
  Address allocate(int rank, Space space, std::int64_t bytes);

  /// Later buffers may take its memory; what writes them then waits for this one's users.
  void release(Address buffer);

  /// The bytes of the rank's arena that are not released.
  std::int64_t arena_in_use(int rank) const;

  /// Adds one batch of messages, one for each run between the arenas of two ranks.
  void add_messages(std::span<const CopyRun> runs);

  /// An action without runs is dropped.
  void add(int rank, Lane lane, Copy copy);
  void add(int rank, Merge merge);
  void add(int rank, Summarise summarise);
  void add(int rank, Choose choose);
  void add(int rank, FindCentres find);
  void add(int rank, Code code);
  /// `keys_read` covers the keys, values and flags: far fewer ranges than there are key runs.
  void add(int rank, Attend attend, std::vector<ByteRange> keys_read);

  Plan finish() &&;

 private:
  struct Users {
    std::int32_t writer = -1;
    std::vector<std::int32_t> readers;  ///< Since that write; the latest of each lane.
  };

  void append(Operation operation, std::vector<ByteRange> reads, std::vector<ByteRange> writes);
  /// Adds `earlier` to `waits` unless the lane has waited for it already.
  void await(int lane, std::int32_t earlier, std::vector<std::int32_t>& waits);
  int lane_of(std::int32_t operation) const { return lanes_[operation]; }

  Plan plan_;
  std::vector<int> lanes_;  ///< By operation, numbered over all ranks.
  bool overlap_;
  /// For each rank, the last operation of each lane that is its own or writes to its memory.
  std::vector<std::map<int, std::int32_t>> involved_;
  std::int64_t element_row_bytes_;  ///< Wanted for each of millions of runs.
  std::int64_t granule_bytes_;
  std::map<Address, std::int64_t> live_bytes_;
  std::map<Address, std::int64_t> sent_bytes_;  ///< By wire.
  std::int32_t batches_ = 0;
  std::vector<ByteMap<Users>> users_;  ///< By rank, which keeps each search short.
  /// For each lane of each rank, the latest operation of each other lane that it has waited for.
  std::vector<std::unordered_map<int, std::int32_t>> awaited_;
};

}  // namespace seqweave::plan
