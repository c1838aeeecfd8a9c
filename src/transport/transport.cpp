#include "transport/transport.hpp"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <random>

#include "base/fail.hpp"
#include "base/hash.hpp"

namespace seqweave::transport {
namespace {

constexpr std::array<std::string_view, 6> kNames = {"auto",   "shm",  "ipc",
                                                    "staged", "nccl", "nvshmem"};

/// The buffers of this process. Its ranks share them directly: CUDA refuses a process its own
/// IPC handles, and a second mapping of host memory would have to be pinned again.
struct Registry {
  std::mutex mutex;
  std::uint64_t next_serial = 0;
  std::map<std::uint64_t, std::weak_ptr<std::byte>> buffers;
};

Registry& registry() {
  static Registry instance;
  return instance;
}

}  // namespace

Choice parse_choice(std::string_view name) {
  for (const Kind within : {Kind::Auto, Kind::Shm, Kind::Ipc, Kind::Staged}) {
    for (const Kind between : {Kind::Auto, Kind::Nccl, Kind::Nvshmem}) {
      if (to_string({within, between}) == name) {
        return {within, between};
      }
    }
  }
  fail("transport is '{}'; expected one of {}, or a pair such as staged+nccl", name,
       fmt::join(kNames, ", "));
}

std::string to_string(Choice choice) {
  const auto name = [](Kind kind) { return kNames.at(static_cast<std::size_t>(kind)); };
  if (choice.within != Kind::Auto && choice.between != Kind::Auto) {
    return fmt::format("{}+{}", name(choice.within), name(choice.between));
  }
  return std::string(name(std::max(choice.within, choice.between)));
}

std::uint64_t process_token() {
  static const std::uint64_t seed = [] {
    std::random_device source;
    return Hash().add(source()).add(source()).value();
  }();
  return Hash().add(seed).add(getpid()).value();
}

std::unique_ptr<Transport> make_direct_transport(device::Context& context) {
  return context.properties().device.kind == DeviceKind::Cpu ? make_host_transport(context)
                                                             : make_ipc_transport(context);
}

SharedBuffer Transport::allocate(std::size_t bytes) {
  SharedBuffer buffer = create(bytes);
  Registry& known = registry();
  const std::scoped_lock lock(known.mutex);
  std::erase_if(known.buffers, [](const auto& entry) { return entry.second.expired(); });
  buffer.handle.process = process_token();
  buffer.handle.serial = known.next_serial++;
  buffer.handle.bytes = bytes;
  known.buffers[buffer.handle.serial] = buffer.memory;
  return buffer;
}

device::Memory Transport::open(const Handle& handle) {
  if (handle.process != process_token()) {
    return import(handle);
  }
  Registry& known = registry();
  const std::scoped_lock lock(known.mutex);
  device::Memory memory = known.buffers[handle.serial].lock();
  if (!memory) {
    fail<GroupError>("a rank of this process freed its buffer before the others had opened it");
  }
  return memory;
}

}  // namespace seqweave::transport
