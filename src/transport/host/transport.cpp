#include "transport/transport.hpp"

#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <system_error>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"

namespace seqweave::transport {
namespace {

/// An anonymous file, as its owner's /proc entry shows it.
struct FileAddress {
  pid_t process;
  int descriptor;
  ino_t inode;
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
    if (!bytes_.empty()) {
      munmap(bytes_.data(), bytes_.size());
    }
    close(descriptor_);
  }

  ino_t inode() const {
    struct stat status{};
    return fstat(descriptor_, &status) == 0 ? status.st_ino : 0;
  }

  /// `numa_node` is for pages that nobody has touched yet; negative for any.
  std::byte* map(device::Context& context, std::size_t bytes, int numa_node) {
    void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, 0);
    check(data != MAP_FAILED, "map", bytes);
    bytes_ = {static_cast<std::byte*>(data), bytes};
    prefer_node(bytes_, numa_node);
    pinned_ = context.pin(bytes_);
    return bytes_.data();
  }

 private:
  int descriptor_;
  std::span<std::byte> bytes_;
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
    SharedBuffer buffer = {
        {segment, segment->map(*context_, bytes, context_->properties().numa_node)}, {}};
    const FileAddress address = {getpid(), descriptor, segment->inode()};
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
          "could not open a peer's shared memory at {}: {}; ranks must run as one "
          "user in one PID namespace",
          path, reason);
    }
    return {segment, segment->map(*context_, whole_pages(handle.bytes), -1)};
  }

  device::Context* context_;
};

}  // namespace

std::unique_ptr<Transport> make_host_transport(device::Context& context) {
  return std::make_unique<HostTransport>(context);
}

}  // namespace seqweave::transport
