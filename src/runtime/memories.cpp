#include "runtime/memories.hpp"

#include "seqweave/error.hpp"

namespace seqweave::runtime {

device::Memory open_memory_of(int owner, const transport::Handle& handle,
                              transport::Transport& transport, const Board& board) {
  try {
    return transport.open(handle);
  } catch (const DeviceError&) {
    board.await_cause(owner, "share its memory");
    throw;
  }
}

}  // namespace seqweave::runtime
