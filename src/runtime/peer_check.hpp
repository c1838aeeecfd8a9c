#pragma once

#include "problem/fabric.hpp"
#include "runtime/board.hpp"
#include "transport/transport.hpp"

namespace seqweave::runtime {

/// Collective. Some machines claim peer access that loses data, or that is far slower than going
/// through the host. This writes a pattern over each direct route, with `direct`'s memory and
/// `peer_queue`'s copies. If `may_stage`, a route that fails either way becomes a staged one, and
/// its sender says so on standard error. Otherwise wrong data throws, and speed is not judged.
void check_peer_copies(Board& board, Fabric& fabric, device::Context& context,
                       transport::Transport& direct, device::Queue& peer_queue, bool may_stage);

}  // namespace seqweave::runtime
