#include "runtime/introductions.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <map>

#include "base/hash.hpp"

namespace seqweave::runtime {
namespace {

using transport::Kind;
using transport::Routing;

std::uint64_t machine_token() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return Hash().add(boot).value();
}

std::uint64_t namespace_token(const char* path) {
  struct stat status{};
  return stat(path, &status) == 0 ? status.st_ino : 0;
}

void check_alike(const Introduction& first, const Introduction& other, std::size_t rank) {
  if (other.device != first.device) {
    fail("device is a GPU on one of ranks 0 and {} and the CPU on the other; expected one kind",
         rank);
  }
  if (other.choice != first.choice) {
    fail("transport is '{}' on rank 0 but '{}' on rank {}; expected the same on every rank",
         to_string(first.choice), to_string(other.choice), rank);
  }
  if ((other.routing == Routing::Always) != (first.routing == Routing::Always)) {
    fail(
        "SEQWEAVE_ROUTER is 'always' on only one of ranks 0 and {}; expected that on every rank or "
        "on none",
        rank);
  }
  if (other.node.has_value() != first.node.has_value()) {
    fail("node is given on only one of ranks 0 and {}; expected it on every rank or on none", rank);
  }
}

void check_transport(const std::vector<Introduction>& all) {
  const transport::Choice choice = all.front().choice;
  const bool cpu = all.front().device == DeviceKind::Cpu;
  if ((choice.within != Kind::Auto && cpu != (choice.within == Kind::Shm)) ||
      (cpu && choice.between != Kind::Auto)) {
    fail("transport is '{}'; expected {}", to_string(choice),
         cpu ? "auto or shm for CPU ranks" : "auto, ipc, staged, nccl or nvshmem for GPU ranks");
  }
  if (choice.between != Kind::Auto && all.size() > 1 && in_one_process(all)) {
    fail(
        "transport is '{}', which needs a process for each rank; expected auto, ipc or staged for "
        "the ranks of one process",
        to_string(choice));
  }
  transport::check_routing(all.front().routing, choice);
}

}  // namespace

device::Share share_of_cores(const Bootstrap& bootstrap) {
  const std::uint64_t own = machine_token();
  const std::vector<std::uint64_t> all = all_gather(bootstrap, own);
  return {static_cast<int>(std::count(all.begin(), all.begin() + bootstrap.rank, own)),
          static_cast<int>(std::ranges::count(all, own))};
}

std::vector<Introduction> introduce(const Bootstrap& bootstrap, device::Context& context,
                                    transport::Choice choice, std::optional<std::int64_t> node) {
  auto all = confer<Introduction>(bootstrap, [&](Introduction& mine) {
    const std::uint64_t loopback =
        Hash().add(machine_token()).add(namespace_token("/proc/self/ns/net")).value();
    mine = {.machine = machine_token(),
            .host = Hash().add(loopback).add(namespace_token("/proc/self/ns/pid")).value(),
            .loopback = loopback,
            .process = transport::process_token(),
            .node = node,
            .pid = getpid(),
            .processors = context.make_queue()->processors(),
            .device = context.properties().device.kind,
            .choice = choice,
            .routing = transport::read_routing(bootstrap.rank, context.properties().device.kind),
            .shm = transport::ShmFolder::inspect()};
    mine.uuid.set(context.properties().uuid);
  });
  for (std::size_t rank = 1; rank < all.size(); ++rank) {
    check_alike(all.front(), all[rank], rank);
  }
  check_transport(all);
  return all;
}

void decline(const Bootstrap& bootstrap, std::string_view reason) {
  Introduction mine;
  mine.error.set(reason);
  all_gather(bootstrap, mine);
}

std::vector<int> number_nodes(const std::vector<Introduction>& all) {
  std::map<std::uint64_t, int> first_ranks;
  std::vector<int> nodes;
  for (const Introduction& one : all) {
    const auto rank = static_cast<int>(nodes.size());
    const auto [entry, is_new] = first_ranks.try_emplace(one.node ? *one.node : one.host, rank);
    if (all[entry->second].host != one.host) {
      fail("node is {} on ranks {} and {}, which are on different hosts; expected one host a node",
           *one.node, entry->second, rank);
    }
    nodes.push_back(is_new ? static_cast<int>(first_ranks.size()) - 1 : nodes[entry->second]);
  }
  return nodes;
}

bool in_one_process(const std::vector<Introduction>& all) {
  return std::ranges::count(all, all.front().process, &Introduction::process) == std::ssize(all);
}

std::string find_nccl_shortage(const std::vector<Introduction>& all, int nccl_version) {
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    const Introduction& one = all[rank];
    const auto sharers = std::ranges::count_if(all, [&](const Introduction& other) {
      return other.machine == one.machine && other.shm.file_system == one.shm.file_system;
    });
    const std::string shortage = one.shm.nccl_shortage(sharers, nccl_version);
    if (!shortage.empty()) {
      return fmt::format("where rank {} runs, {}", rank, shortage);
    }
  }
  return {};
}

}  // namespace seqweave::runtime
