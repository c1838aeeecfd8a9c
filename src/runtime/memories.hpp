#pragma once

#include <vector>

#include "plan/plan.hpp"
#include "runtime/board.hpp"
#include "transport/transport.hpp"

namespace seqweave::runtime {

/// How another process finds one rank's memories. A handle that was never made is false.
struct Handles {
  transport::Handle arena;
  transport::Handle staging;
};

/// The memories of all ranks, as one process sees them. Null where it has no use for one.
struct Memories {
  explicit Memories(int ranks) : arenas(ranks), stagings(ranks) {}

  std::byte* resolve(plan::Address address) const {
    const auto& buffers = address.space() == plan::Space::Arena ? arenas : stagings;
    return buffers[address.rank()].get() + address.offset_bytes();
  }

  std::vector<device::Memory> arenas;
  std::vector<device::Memory> stagings;
};

/// If the memory has gone with its owner, the error says that rather than what the system refused.
device::Memory open_memory_of(int owner, const transport::Handle& handle,
                              transport::Transport& transport, const Board& board);

}  // namespace seqweave::runtime
