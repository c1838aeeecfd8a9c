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

constexpr std::array<std::string_view, 4> kNames = {"auto", "shm", "ipc", "staged"};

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

Kind parse_kind(std::string_view name) {
  const auto* const found = std::ranges::find(kNames, name);
  if (found == kNames.end()) {
    fail("transport is '{}'; expected one of {}", name, fmt::join(kNames, ", "));
  }
  return static_cast<Kind>(found - kNames.begin());
}

std::string to_string(Kind kind) { return std::string(kNames.at(static_cast<std::size_t>(kind))); }

std::uint64_t process_token() {
  static const std::uint64_t seed = [] {
    std::random_device source;
    return Hash().add(source()).add(source()).value();
  }();
  return Hash().add(seed).add(getpid()).value();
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
