#pragma once

#include <memory>
#include <string>

#include "problem/fabric.hpp"
#include "runtime/board.hpp"
#include "seqweave/bootstrap.hpp"
#include "transport/transport.hpp"

namespace seqweave::runtime {

/// What a rank learns by joining a group.
struct Membership {
  Board board;
  Fabric fabric;
  std::string transport;  ///< The name of what the routes use.
  bool spans_processes = false;
};

/// Collective: meets the other ranks and chooses a route for each pair. If one rank throws, all
/// do. A rank that cannot get this far calls `decline` instead.
Membership join(const Bootstrap& bootstrap, device::Context& context, transport::Kind kind,
                Patience patience);

/// Answers the other ranks' `join`, which then throws with `reason`.
void decline(const Bootstrap& bootstrap, std::string_view reason);

}  // namespace seqweave::runtime
