#include "transport/transport.hpp"

#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <system_error>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/huge_pages.hpp"

namespace seqweave::transport {
namespace {

/// An anonymous file, as its owner's /proc entry shows it.
struct FileAddress {
  pid_t process;
  int descriptor;
  ino_t inode;
  bool is_dumpable;  ///< Or else Linux closes that entry to other processes, even of one user.
};

void check(bool succeeded, std::string_view action, std::size_t bytes) {
  if (!succeeded) {
    fail<DeviceError>("could not {} {} bytes of shared host memory: {}", action, bytes,
                      std::generic_category().message(errno));
  }
}

void prefer_node(std::span<std::byte> pages, int node) {
  constexpr int kWordBits = 64;
  if (node >= 0) {
    std::vector<std::uint64_t> nodes(node / kWordBits + 2);
    nodes[node / kWordBits] = std::uint64_t{1} << (node % kWordBits);
    // Containers often forbid this call. The pages then lie where they are first touched.
    syscall(SYS_mbind, pages.data(), pages.size(), MPOL_PREFERRED, nodes.data(),
            nodes.size() * kWordBits, 0);
  }
}

/// An open file and its mapping.
class Segment {
 public:
  explicit Segment(int descriptor) : descriptor_(descriptor) {}
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;

  ~Segment() {
    pinned_.reset();
    if (!reserved_.empty()) {
      munmap(reserved_.data(), reserved_.size());
    }
    close(descriptor_);
  }

  ino_t inode() const {
    struct stat status{};
    return fstat(descriptor_, &status) == 0 ? status.st_ino : 0;
  }

  /// Where a huge page begins, so that those of the file can be mapped whole.
  std::span<std::byte> map(std::size_t bytes) {
    std::size_t room_bytes = bytes + kHugePageBytes;
    void* data = mmap(nullptr, room_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    check(data != MAP_FAILED, "map", bytes);
    reserved_ = {static_cast<std::byte*>(data), room_bytes};
    data = mmap(std::align(kHugePageBytes, bytes, data, room_bytes), bytes, PROT_READ | PROT_WRITE,
                MAP_SHARED | MAP_FIXED, descriptor_, 0);
    check(data != MAP_FAILED, "map", bytes);
    return {static_cast<std::byte*>(data), bytes};
  }

  std::byte* pin(device::Context& context, std::span<std::byte> mapping) {
    pinned_ = context.pin(mapping);
    return mapping.data();
  }

 private:
  int descriptor_;
  std::span<std::byte> reserved_;  ///< The addresses around the mapping.
  device::Guard pinned_;
};

std::size_t whole_pages(std::size_t bytes) {
  return round_up(static_cast<std::int64_t>(bytes) + 1, sysconf(_SC_PAGESIZE));
}

class HostTransport final : public Transport {
 public:
  explicit HostTransport(device::Context& context) : context_(&context) {}

  bool owner_frees_last() const override { return false; }

 private:
  SharedBuffer create(std::size_t bytes) override {
    bytes = whole_pages(bytes);
    const int descriptor = memfd_create("seqweave", MFD_CLOEXEC);
    check(descriptor >= 0, "create", bytes);
    const auto segment = std::make_shared<Segment>(descriptor);
    check(fchmod(descriptor, S_IRUSR | S_IWUSR) == 0, "protect", bytes);
    check(ftruncate(descriptor, static_cast<off_t>(bytes)) == 0, "reserve", bytes);
    const std::span<std::byte> mapping = segment->map(bytes);
    prefer_node(mapping, context_->properties().numa_node);
    // Pinning takes its time by the page, here and in every peer.
    fill_with_huge_pages(mapping);
    SharedBuffer buffer = {{segment, segment->pin(*context_, mapping)}, {}};
    const FileAddress address = {getpid(), descriptor, segment->inode(),
                                 prctl(PR_GET_DUMPABLE) == 1};
    static_assert(sizeof(address) <= sizeof(buffer.handle.address));
    std::memcpy(buffer.handle.address.data(), &address, sizeof(address));
    return buffer;
  }

  device::Memory import(const Handle& handle) override {
    FileAddress address{};
    std::memcpy(&address, handle.address.data(), sizeof(address));
    const std::string path = fmt::format("/proc/{}/fd/{}", address.process, address.descriptor);
    const int descriptor = ::open(path.c_str(), O_RDWR | O_CLOEXEC);
    const std::string reason =
        descriptor < 0 ? std::generic_category().message(errno) : std::string("it is another file");
    const auto segment = descriptor < 0 ? nullptr : std::make_shared<Segment>(descriptor);
    if (!segment || segment->inode() != address.inode) {
      fail<DeviceError>(
          "could not open a peer's shared memory at {}: {}; {}", path, reason,
          address.is_dumpable
              ? "ranks must run as one user in one PID namespace"
              : "its process is not dumpable, as after a change of user: start the program as its "
                "final user, or call prctl(PR_SET_DUMPABLE, 1) before making the group");
    }
    return {segment, segment->pin(*context_, segment->map(whole_pages(handle.bytes)))};
  }

  device::Context* context_;
};

}  // namespace

std::unique_ptr<Transport> make_host_transport(device::Context& context) {
  return std::make_unique<HostTransport>(context);
}

}  // namespace seqweave::transport
