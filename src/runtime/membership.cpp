#include "runtime/membership.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <bitset>
#include <random>

#include "base/limits.hpp"
#include "base/log.hpp"
#include "runtime/introductions.hpp"
#include "runtime/peer_check.hpp"
#include "transport/nccl/version.hpp"

namespace seqweave::runtime {
namespace {

using transport::Kind;
using transport::Routing;

struct Invitation {
  Text<512> error;
  transport::Handle board;  ///< From the first rank of each board.
  transport::Endpoint endpoint;
  Courier::Secret secret{};  ///< Rank 0's counts.
};

struct Reply {
  Text<512> error;
};

Courier::Secret make_secret() {
  std::random_device source;
  std::uniform_int_distribution<std::uint64_t> word;
  return {word(source), word(source)};
}

/// Not in shared memory, so that a forked child gets a copy and can attend beside its parent.
std::unique_ptr<Membership> sit_alone(device::Context& context, int process, Patience patience) {
  const device::Memory memory = context.allocate(Board::bytes(1));
  std::fill_n(memory.get(), Board::bytes(1), std::byte{0});
  return std::make_unique<Membership>(Board(memory, 0, {process}, std::move(patience)));
}

/// Gives each node a board, and joins the boards. The listening socket lives only meanwhile.
std::unique_ptr<Membership> meet(const Bootstrap& bootstrap, device::Context& context,
                                 const std::vector<Introduction>& all,
                                 const std::vector<int>& boards, Patience patience) {
  const auto host = transport::make_host_transport(context);
  const auto first_rank = std::ranges::find(boards, boards[bootstrap.rank]) - boards.begin();
  const bool several = std::ranges::max(boards) > 0;
  device::Memory memory;
  transport::Socket listener;
  const auto invitations = confer<Invitation>(bootstrap, [&](Invitation& mine) {
    if (bootstrap.rank == first_rank) {
      const transport::SharedBuffer buffer = host->allocate(Board::bytes(bootstrap.size));
      memory = buffer.memory;
      mine.board = buffer.handle;
    }
    if (several) {
      const bool local =
          std::ranges::count(all, all.front().loopback, &Introduction::loopback) == bootstrap.size;
      mine.endpoint = local ? transport::Endpoint::loopback() : transport::Endpoint::outward();
      listener = transport::Socket::listen(mine.endpoint);
      mine.secret = make_secret();
    }
  });

  std::unique_ptr<Membership> membership;
  confer<Reply>(bootstrap, [&](Reply& /*mine*/) {
    std::vector<int> processes;
    std::vector<transport::Endpoint> endpoints;
    for (int rank = 0; rank < bootstrap.size; ++rank) {
      processes.push_back(boards[rank] == boards[bootstrap.rank] ? all[rank].pid : Board::kFar);
      endpoints.push_back(invitations[rank].endpoint);
    }
    membership = std::make_unique<Membership>(Board(
        host->open(invitations[first_rank].board), bootstrap.rank, processes, std::move(patience)));
    membership->board_handle = invitations[first_rank].board;
    if (several) {
      membership->courier = std::make_unique<Courier>(membership->board, boards);
      membership->courier->connect(endpoints, invitations.front().secret);
    }
  });
  if (several) {
    membership->courier->accept(listener, invitations.front().secret);
  }
  return membership;
}

/// Collective, so that ranks whose libraries differ still choose the same network.
int newest_nccl(Board& board) {
  return std::ranges::max(board.all_gather(transport::find_nccl_version(), "look for NCCL"));
}

void open_network(Membership& membership, const Bootstrap& bootstrap, device::Context& context,
                  const std::vector<Introduction>& all) {
  Board& board = membership.board;
  const Kind kind = all.front().choice.between;
  transport::Peers peers = {
      .rank = board.rank(),
      .size = board.size(),
      .timeout_seconds = board.timeout().count(),
      .released = board.released(),
      .broadcast = [&board](const auto& id) { return board.all_gather(id, "join the network")[0]; },
      .await = [&board](const auto& finished, auto ranks,
                        auto purpose) { board.await_task(finished, ranks, purpose); }};
  for (int peer = 0; peer < board.size(); ++peer) {
    if (peer != board.rank() && is_network(membership.fabric.route(board.rank(), peer))) {
      peers.reached.push_back(peer);
    }
  }
  if (peers.reached.empty()) {
    return;
  }
  if (context.properties().device.kind == DeviceKind::Cpu) {
    membership.messages = transport::open_messenger(bootstrap, context, peers);
  } else if (kind == Kind::Nvshmem) {
    membership.puts = transport::open_nvshmem(context, peers);
  } else if (const std::string shortage = find_nccl_shortage(all, newest_nccl(board));
             shortage.empty()) {
    membership.messages = transport::open_nccl(context, peers);
  } else if (kind == Kind::Nccl || !bootstrap.connect) {
    fail("transport is '{}'{}, but {}", to_string(all.front().choice),
         kind == Kind::Nccl ? "" : " and the bootstrap has no connect", shortage);
  } else {
    membership.messages = transport::open_messenger(bootstrap, context, peers);
    if (board.rank() == 0) {
      notify(0, fmt::format("nodes will exchange rows over {}, which is slow: {}",
                            membership.messages->name(), shortage));
    }
  }
}

/// Turns the direct routes between GPUs into staged ones, where they are not allowed or not there.
void find_peer_access(Membership& membership, device::Context& context,
                      const std::vector<Introduction>& all) {
  Fabric& fabric = membership.fabric;
  const int self = membership.board.rank();
  const Kind kind = all[self].choice.within;
  std::bitset<kMaxRanks> reached;
  for (int peer = 0; peer < fabric.ranks; ++peer) {
    const std::string_view uuid = all[peer].uuid.view();
    // A copy within one GPU needs its multiprocessors and models no link.
    const bool allowed = kind == Kind::Ipc || (kind == Kind::Auto && uuid != all[self].uuid.view());
    reached[peer] = allowed && fabric.route(self, peer) == Route::Direct &&
                    (!membership.puts || membership.puts->maps(peer)) &&
                    transport::enable_peer_access(context, uuid);
  }
  const auto reach = membership.board.all_gather(reached, "look for peer access");
  for (int from = 0; from < fabric.ranks; ++from) {
    for (int to = 0; to < fabric.ranks; ++to) {
      if (from == to || fabric.route(from, to) != Route::Direct || reach[from][to]) {
        continue;
      }
      if (kind == Kind::Ipc) {
        fail(
            "transport is 'ipc', but rank {}'s GPU has no peer access to rank {}'s; expected "
            "auto or staged on this machine",
            from, to);
      }
      fabric.routes[from * fabric.ranks + to] = Route::Staged;
    }
  }
  check_peer_copies(membership.board, fabric, context, *transport::make_ipc_transport(context),
                    *context.make_queue(), kind == Kind::Auto);
}

std::string name_transport(const Membership& membership, DeviceKind device) {
  const Fabric& fabric = membership.fabric;
  std::vector<std::string> names;
  if (fabric.has(Route::Direct)) {
    names.emplace_back(device == DeviceKind::Cpu ? "shm" : "ipc");
  }
  if (fabric.has(Route::Staged)) {
    names.emplace_back("staged");
  }
  if (const transport::Network* const network = membership.network()) {
    names.push_back(network->name());
  }
  return names.empty() ? "none" : fmt::format("{}", fmt::join(names, "+"));
}

}  // namespace

std::unique_ptr<Membership> join(const Bootstrap& bootstrap, device::Context& context,
                                 transport::Choice choice, std::optional<std::int64_t> node,
                                 Patience patience) {
  const std::vector<Introduction> all = introduce(bootstrap, context, choice, node);
  const std::vector<int> nodes = number_nodes(all);
  // Threads that pose as several nodes get the plans of several, but still share their memory.
  const std::vector<int> boards = in_one_process(all) ? std::vector(all.size(), 0) : nodes;
  const DeviceKind device = context.properties().device.kind;
  auto membership = bootstrap.size == 1 && device == DeviceKind::Cpu
                        ? sit_alone(context, all.front().pid, std::move(patience))
                        : meet(bootstrap, context, all, boards, std::move(patience));
  membership->spans_processes = !in_one_process(all);

  const Route between = choice.between == Kind::Nvshmem ? Route::Put : Route::Message;
  const bool network_alone =
      choice.within == Kind::Auto && choice.between != Kind::Auto && std::ranges::max(nodes) == 0;
  Fabric& fabric = membership->fabric;
  fabric = Fabric::of_nodes(boards, std::ranges::max(all, {}, &Introduction::processors).processors,
                            network_alone ? between : Route::Direct, between);
  fabric.nodes = nodes;
  const Routing routing = all[bootstrap.rank].routing;
  fabric.has_routers = routing == Routing::Always;
  // NVSHMEM's arena and signals cannot be opened by another process.
  membership->allows_router = routing != Routing::Never && !fabric.has(Route::Put);
  for (int rank = 0; rank < fabric.ranks; ++rank) {
    fabric.routes[rank * fabric.ranks + rank] = Route::Direct;
  }
  try {
    open_network(*membership, bootstrap, context, all);
    if (device == DeviceKind::Cuda) {
      find_peer_access(*membership, context, all);
    }
  } catch (const std::exception& error) {
    membership->board.report_failure(
        fmt::format("rank {} could not join the group: {}", bootstrap.rank, error.what()));
    throw;
  }
  membership->transport = name_transport(*membership, device);
  log(bootstrap.rank, "joined {} ranks on node {} of {}, with {} and transport {}", fabric.ranks,
      nodes[bootstrap.rank], std::ranges::max(nodes) + 1, context.properties().name,
      membership->transport);
  return membership;
}

}  // namespace seqweave::runtime
