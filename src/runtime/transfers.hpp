#pragma once

#include <span>
#include <vector>

#include "runtime/board.hpp"
#include "runtime/memories.hpp"
#include "runtime/small_downloads.hpp"

namespace seqweave::runtime {

struct Transfer {
  plan::Address from;
  plan::Address to;
  std::int64_t bytes;
  plan::Gate gate;
};

/// Transfers of one size at equal distances, which a copy engine takes as one strided copy.
struct Series {
  Transfer first;
  std::int64_t count;
  std::int64_t from_period_bytes;
  std::int64_t to_period_bytes;
};

/// What it takes to read a program's gates. All zero if it has none.
struct Gating {
  std::int64_t needs_bytes = 0;
  std::int64_t key_blocks = 0;
  std::int64_t block_rows = 0;
  std::int64_t row_bytes = 0;
};

/// Turns a rank's transfers into copies on its queues, and counts the bytes between ranks.
class Transfers {
 public:
  Transfers(int rank, Carrier carrier, const Fabric& fabric, const Memories& memories)
      : rank_(rank), carrier_(carrier), fabric_(fabric), memories_(memories) {}

  /// With gates, every near rank's needs must be in its staging memory by now. The call's bytes are
  /// counted in `carried`, by peer.
  void begin_call(const Gating& gating, std::span<Carried> carried);
  void enqueue(std::span<const Transfer> transfers, device::Queue& queue);
  void enqueue(std::span<const Series> downloads, device::Queue& queue);
  /// Only counts. For transfers without gates that another process enqueues.
  void count(std::span<const Transfer> transfers, std::span<const Series> downloads);

 private:
  const std::uint8_t* needs_of(int rank) const;
  void count(const Transfer& transfer, std::int64_t bytes);
  void add(const Transfer& transfer, std::int64_t skipped_bytes, std::int64_t bytes);
  void end_piece();

  int rank_;
  Carrier carrier_;
  const Fabric& fabric_;
  const Memories& memories_;
  Gating gating_;
  std::span<Carried> carried_;
  std::vector<std::uint8_t> staged_needs_;    ///< Of all who download from this rank, together.
  device::ByteCopy piece_{};                  ///< The latest, which may still grow.
  const Transfer* piece_begun_by_ = nullptr;  ///< Null if there is none.
  std::vector<device::ByteCopy> copies_;
  std::size_t small_allowance_bytes_ = 0;  ///< What small downloads may still add to `copies_`.
  std::vector<SmallDownload> small_;
  std::vector<device::StridedCopy> strided_;
};

}  // namespace seqweave::runtime
