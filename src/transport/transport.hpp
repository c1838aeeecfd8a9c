#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "device/context.hpp"

namespace seqweave::transport {

enum class Kind : std::uint8_t {
  Auto,
  Shm,     ///< CPU ranks write into each other's arenas, which are shared host memory.
  Ipc,     ///< GPUs write into each other's arenas with peer copies.
  Staged,  ///< GPUs copy up to and down from pinned shared host memory.
  Nccl,
  Nvshmem,
};

/// The transports that a caller asks for: "staged+nccl", or one half of that, or "auto".
struct Choice {
  Kind within = Kind::Auto;   ///< A node.
  Kind between = Kind::Auto;  ///< Nodes. Given alone to ranks of one node, it joins them all.

  bool operator==(const Choice&) const = default;
};

/// Throws, listing the known names, if there is no such transport.
Choice parse_choice(std::string_view name);
std::string to_string(Choice choice);

/// How another rank on this host finds a buffer. Plain data, valid while the buffer lives.
struct Handle {
  std::uint64_t process = 0;  ///< `process_token` of the owner.
  std::uint64_t serial = 0;   ///< For ranks of the same process.
  std::uint64_t bytes = 0;
  std::array<std::byte, 64> address{};  ///< For other processes, in the transport's own form.

  explicit operator bool() const { return process != 0; }
};

struct SharedBuffer {
  device::Memory memory;
  Handle handle;
};

/// Makes memory that peers can reach. Rows then move by `Queue::copy`, on the copy engines.
class Transport {
 public:
  virtual ~Transport() = default;

  SharedBuffer allocate(std::size_t bytes);
  /// Within a process, the result shares the ownership of the buffer.
  device::Memory open(const Handle& handle);

  /// Whether a buffer's owner must keep it until other processes have closed it.
  virtual bool owner_frees_last() const = 0;

 private:
  /// Fills in the handle's `address` only.
  virtual SharedBuffer create(std::size_t bytes) = 0;
  virtual device::Memory import(const Handle& handle) = 0;
};

/// Host memory, for `shm` and `staged`; a GPU context pins it. It has no name in any file system,
/// so other users cannot open it and it goes away with its last process.
std::unique_ptr<Transport> make_host_transport(device::Context& context);

/// Device memory, for `ipc`.
std::unique_ptr<Transport> make_ipc_transport(device::Context& context);

/// Whichever of the two holds the arenas of the context's device.
std::unique_ptr<Transport> make_direct_transport(device::Context& context);

/// Whether the context's GPU can write to the GPU with that UUID, which this then enables.
bool enable_peer_access(const device::Context& context, std::string_view uuid);

/// Differs between processes, also after a fork or in another PID namespace.
std::uint64_t process_token();

}  // namespace seqweave::transport
