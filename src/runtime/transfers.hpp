#pragma once

#include <span>
#include <vector>

#include "runtime/program.hpp"
#include "runtime/workspace.hpp"

namespace seqweave::runtime {

/// Turns a rank's transfers into copies on its queues, and counts the bytes between ranks.
class Transfers {
 public:
  Transfers(Board& board, const Fabric& fabric, const Workspace& workspace)
      : board_(board), fabric_(fabric), workspace_(workspace) {}

  /// If the program has gates, every rank's needs must be in its staging memory by now.
  void begin_call(const Program& program);
  void enqueue(std::span<const Transfer> transfers, device::Queue& queue);

 private:
  const std::uint8_t* needs_of(int rank) const;
  void add(const Transfer& transfer, std::int64_t skipped_bytes, std::int64_t bytes);

  Board& board_;
  const Fabric& fabric_;
  const Workspace& workspace_;
  Shape shape_;
  std::vector<std::uint8_t> staged_needs_;  ///< Of all who download from this rank, together.
  std::vector<device::ByteCopy> copies_;
  std::pair<int, int> last_ranks_;  ///< From and to, of the last of them.
};

}  // namespace seqweave::runtime
