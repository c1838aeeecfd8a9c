#pragma once

#include <array>
#include <optional>
#include <vector>

#include "plan/plan.hpp"
#include "plan/usage.hpp"

namespace seqweave::plan {

/// Adds bytes to those that an operation reads or writes, if they can order it. The caller's
/// tensors are either only read or written once, and a message follows its send alone.
void note(std::vector<ByteRange>& ranges, Address address, std::int64_t bytes);

/// Writes a plan as if it were one sequential program. It places buffers, reuses their memory,
/// and derives each operation's dependencies from the bytes that it reads and writes.
class Builder {
 public:
  /// Unless `overlap`, a rank's kernels and transfers also wait for each other, in order. A rank
  /// reuses staging memory only once it would need more than `unreused_staging_bytes`.
  Builder(const Shape& shape, int ranks, bool overlap = true,
          std::int64_t unreused_staging_bytes = 0);

  const Shape& shape() const { return plan_.shape; }
  std::int64_t bytes(std::int64_t rows, RowKind kind = RowKind::Elements) const {
    return rows * row_bytes_[static_cast<std::size_t>(kind)];
  }

  /// A buffer in an arena or in staging memory, aligned to 256 bytes and to whole element rows.
  Address allocate(int rank, Space space, std::int64_t bytes);

  /// Later buffers may take its memory; what writes them then waits for this one's users.
  void release(Address buffer);

  /// The bytes of the rank's arena that are not released.
  std::int64_t arena_in_use(int rank) const;

  /// Adds one batch of messages, one for each run between the arenas of two ranks. `sends` is by
  /// sender.
  void add_messages(std::vector<Copy> sends);

  /// Adds runs to one receiver's arena, which follow the last that any sender added so for it.
  void add_in_turn(int sender, Copy write);

  /// An action without runs is dropped.
  void add(int rank, Lane lane, Copy copy);
  void add(int rank, Merge merge);
  void add(int rank, Summarise summarise);
  void add(int rank, Choose choose);
  void add(int rank, FindCentres find);
  void add(int rank, Code code);
  /// `keys_read` covers the keys, values and flags: far fewer ranges than there are key runs.
  void add(int rank, Attend attend, const std::vector<ByteRange>& keys_read);

  Plan finish() &&;

 private:
  /// What is kept for each rank, so that no search gets longer with their number.
  struct Books {
    std::vector<ByteRange> buffers;  ///< Those not released, in order.
    Usage usage;
    /// The last operation of each lane that is the rank's own or writes to its memory.
    Frontier involved;
    std::array<Frontier, kLanes> awaited;  ///< What each of its lanes has waited for.
    std::vector<std::int64_t> sent_bytes;  ///< By receiver, once it has sent a message.
    User last_send;                        ///< Of messages.
    std::optional<User> last_turn;         ///< Of the writes to it.
  };

  static constexpr std::size_t kRowKinds = static_cast<std::size_t>(RowKind::Coded) + 1;

  /// The operation touches `reads_` and `writes_` and follows `earlier_`, which this empties.
  void append(Operation operation);
  /// Of `earlier`, the latest of each other lane, unless `lane` has waited for it already.
  std::vector<std::int32_t> await(int lane, const std::vector<User>& earlier);

  Plan plan_;
  bool overlap_;
  std::int64_t unreused_staging_bytes_;
  std::array<std::int64_t, kRowKinds> row_bytes_{};  ///< Wanted for each of millions of runs.
  std::int64_t granule_bytes_;
  std::int32_t batches_ = 0;
  std::vector<Books> books_;

  // Of the operation in hand. They are members only to keep their memory.
  std::vector<ByteRange> reads_;
  std::vector<ByteRange> writes_;
  std::vector<User> earlier_;
  std::vector<int> lanes_;
  std::vector<std::int32_t> latest_;  ///< By lane; negative for all but `lanes_`.
};

}  // namespace seqweave::plan
