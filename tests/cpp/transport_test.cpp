#include "transport/transport.hpp"

#include <gtest/gtest.h>
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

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

}  // namespace
}  // namespace seqweave::transport
