#include "runtime/membership.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "base/fail.hpp"
#include "base/hash.hpp"
#include "base/limits.hpp"

namespace seqweave::runtime {
namespace {

using transport::Kind;

template <std::size_t Size>
struct Text {
  std::array<char, Size> letters{};
  std::size_t length = 0;

  void set(std::string_view text) { length = text.copy(letters.data(), Size); }
  std::string_view view() const { return {letters.data(), length}; }
};

struct Introduction {
  Text<512> error;
  std::uint64_t host = 0;
  std::uint64_t process = 0;
  int pid = 0;
  int processors = 0;
  DeviceKind device = DeviceKind::Cpu;
  Kind kind = Kind::Auto;
  Text<16> uuid;
  transport::Handle board;  ///< From rank 0.
};

struct Reach {
  Text<512> error;
  std::array<bool, kMaxRanks> peers{};  ///< Whether this rank can write to each one's device.
};

template <class Message>
std::vector<Message> all_gather(const Bootstrap& bootstrap, const Message& mine) {
  if (bootstrap.size == 1) {
    return {mine};
  }
  const std::vector<std::byte> bytes = bootstrap.all_gather(std::as_bytes(std::span(&mine, 1)));
  std::vector<Message> all(bootstrap.size);
  if (bytes.size() != all.size() * sizeof(Message)) {
    fail("the bootstrap's all_gather returned {} bytes; expected {} from each of {} ranks",
         bytes.size(), sizeof(Message), all.size());
  }
  std::memcpy(static_cast<void*>(all.data()), bytes.data(), bytes.size());
  return all;
}

/// Exchanges the message that `write` fills in, or its error, so that no rank is left waiting.
template <class Message, class Write>
std::vector<Message> confer(const Bootstrap& bootstrap, const Write& write) {
  Message mine{};
  try {
    write(mine);
  } catch (const std::exception& error) {
    mine.error.set(error.what());
    all_gather(bootstrap, mine);
    throw;
  }
  std::vector<Message> all = all_gather(bootstrap, mine);
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    if (all[rank].error.length > 0) {
      fail<GroupError>("rank {} could not join the group: {}", rank, all[rank].error.view());
    }
  }
  return all;
}

std::uint64_t host_token() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return Hash().add(boot).add(name).value();
}

void check_compatible(const std::vector<Introduction>& all) {
  const Introduction& first = all.front();
  for (std::size_t rank = 1; rank < all.size(); ++rank) {
    if (all[rank].host != first.host) {
      fail("ranks 0 and {} are on different hosts; expected a group on one host", rank);
    }
    if (all[rank].device != first.device) {
      fail("device is a GPU on one of ranks 0 and {} and the CPU on the other; expected one kind",
           rank);
    }
    if (all[rank].kind != first.kind) {
      fail("transport is '{}' on rank 0 but '{}' on rank {}; expected the same on every rank",
           to_string(first.kind), to_string(all[rank].kind), rank);
    }
  }
  const bool cpu = first.device == DeviceKind::Cpu;
  if (first.kind != Kind::Auto && cpu != (first.kind == Kind::Shm)) {
    fail("transport is '{}'; expected {}", to_string(first.kind),
         cpu ? "auto or shm for CPU ranks" : "auto, ipc or staged for GPU ranks");
  }
}

/// Whether the transport lets one rank write to the other's device, if the hardware can.
bool may_go_direct(const Introduction& from, const Introduction& to) {
  // A copy within one GPU needs its multiprocessors and models no link.
  return from.kind == Kind::Ipc || (from.kind == Kind::Auto && from.uuid.view() != to.uuid.view());
}

Fabric choose_routes(const std::vector<Introduction>& all, const std::vector<Reach>& reach) {
  const int ranks = static_cast<int>(all.size());
  const int processors = std::ranges::max(all, {}, &Introduction::processors).processors;
  Fabric fabric = Fabric::uniform(ranks, processors, Route::Direct);
  for (int from = 0; from < ranks; ++from) {
    for (int to = 0; to < ranks; ++to) {
      if (from == to || reach[from].peers[to]) {
        continue;
      }
      if (all[from].kind == Kind::Ipc) {
        fail(
            "transport is 'ipc', but rank {}'s GPU has no peer access to rank {}'s; expected "
            "auto or staged on this machine",
            from, to);
      }
      fabric.routes[from * ranks + to] = Route::Staged;
    }
  }
  return fabric;
}

std::string name_transport(const Fabric& fabric, DeviceKind device) {
  const auto staged = std::ranges::count(fabric.routes, Route::Staged);
  if (fabric.ranks == 1) {
    return "none";
  }
  if (staged == 0) {
    return device == DeviceKind::Cpu ? "shm" : "ipc";
  }
  return staged == std::int64_t{fabric.ranks} * (fabric.ranks - 1) ? "staged" : "ipc+staged";
}

}  // namespace

Membership join(const Bootstrap& bootstrap, device::Context& context, Kind kind,
                Patience patience) {
  const auto host = transport::make_host_transport(context);
  const DeviceKind device = context.properties().device.kind;
  device::Memory board;
  const auto all = confer<Introduction>(bootstrap, [&](Introduction& mine) {
    mine = {.host = host_token(),
            .process = transport::process_token(),
            .pid = getpid(),
            .processors = context.make_queue()->processors(),
            .device = device,
            .kind = kind};
    mine.uuid.set(context.properties().uuid);
    if (bootstrap.rank == 0) {
      const transport::SharedBuffer buffer = host->allocate(Board::bytes(bootstrap.size));
      board = buffer.memory;
      mine.board = buffer.handle;
    }
  });
  check_compatible(all);

  const Introduction& own = all[bootstrap.rank];
  const auto reach = confer<Reach>(bootstrap, [&](Reach& mine) {
    board = host->open(all.front().board);
    for (int peer = 0; peer < bootstrap.size; ++peer) {
      mine.peers[peer] = device == DeviceKind::Cpu ||
                         (may_go_direct(own, all[peer]) &&
                          transport::enable_peer_access(context, all[peer].uuid.view()));
    }
  });
  const Fabric fabric = choose_routes(all, reach);
  std::vector<int> processes(all.size());
  std::ranges::transform(all, processes.begin(), &Introduction::pid);
  return {Board(board, bootstrap.rank, processes, std::move(patience)), fabric,
          name_transport(fabric, device),
          std::ranges::count(all, own.process, &Introduction::process) != bootstrap.size};
}

void decline(const Bootstrap& bootstrap, std::string_view reason) {
  Introduction mine;
  mine.error.set(reason);
  all_gather(bootstrap, mine);
}

}  // namespace seqweave::runtime
