#pragma once

#include <memory>
#include <optional>
#include <string>

#include "problem/fabric.hpp"
#include "runtime/board.hpp"
#include "runtime/courier.hpp"
#include "runtime/transfer_events.hpp"
#include "seqweave/bootstrap.hpp"
#include "transport/network.hpp"
#include "transport/transport.hpp"

namespace seqweave::runtime {

/// What a rank learns by joining a group. Its parts refer to each other, so it stays where it is.
struct Membership {
  Board board;
  Fabric fabric;
  std::string transport;  ///< The name of what the routes use.
  bool spans_processes = false;
  bool allows_router = false;  ///< For calls with gates, and for all if the fabric has routers.
  transport::Handle board_handle;
  std::unique_ptr<Courier> courier;  ///< Null if all ranks share the board.
  // At most one of these, for the routes that are not through memory.
  std::unique_ptr<transport::MessageNetwork> messages;
  std::unique_ptr<transport::PutNetwork> puts;
  /// Null unless all ranks are threads on one GPU, and the fabric has no routers.
  std::shared_ptr<TransferEvents> events;

  transport::Network* network() const {
    return messages ? static_cast<transport::Network*>(messages.get()) : puts.get();
  }
};

/// Collective: meets the other ranks and chooses a route for each pair. If one rank throws, all
/// do. A rank that cannot get this far calls `decline` instead.
std::unique_ptr<Membership> join(const Bootstrap& bootstrap, device::Context& context,
                                 transport::Choice choice, std::optional<std::int64_t> node,
                                 Patience patience);

}  // namespace seqweave::runtime
