#include "transport/transport.hpp"

#include <gtest/gtest.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "transport/shm_folder.hpp"

namespace seqweave::transport {
namespace {

TEST(HostTransport, PrefersTheNumaNodeOfTheDevice) {
  // No CPU has a node of its own, so one is pretended; every machine has node 0.
  const auto context = device::open_context(Device{});
  const_cast<device::Properties&>(context->properties()).numa_node = 0;
  const SharedBuffer buffer = make_host_transport(*context)->allocate(1 << 16);
  int policy = -1;
  std::array<std::uint64_t, 64> nodes{};
  if (syscall(SYS_get_mempolicy, &policy, nodes.data(), nodes.size() * 64, buffer.memory.get(),
              MPOL_F_ADDR) != 0) {
    GTEST_SKIP() << "this kernel or container has no NUMA policies";
  }
  EXPECT_EQ(policy, MPOL_PREFERRED);
  EXPECT_EQ(nodes[0], 1);
}

TEST(ShmFolder, ListsAFileOnlyWhileItIsMappedAndNamed) {
  std::string path = "/dev/shm/seqweave-test-XXXXXX";
  const int descriptor = mkstemp(path.data());
  if (descriptor < 0) {
    GTEST_SKIP() << "this machine has no /dev/shm to write in";
  }
  const std::set<std::string> before = mapped_shm_files();
  EXPECT_FALSE(before.contains(path));
  void* const mapping = mmap(nullptr, 1, PROT_READ, MAP_SHARED, descriptor, 0);
  EXPECT_TRUE(mapped_shm_files().contains(path));
  unlink(path.c_str());
  EXPECT_EQ(mapped_shm_files(), before);
  munmap(mapping, 1);
  close(descriptor);
}

}  // namespace
}  // namespace seqweave::transport
