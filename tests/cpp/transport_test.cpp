#include "transport/transport.hpp"

#include <gtest/gtest.h>
#include <linux/mempolicy.h>
#include <poll.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <csignal>
#include <fstream>
#include <thread>

#include "transport/nccl/version.hpp"
#include "transport/shm_folder.hpp"
#include "transport/socket.hpp"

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

/// Of this process, as the kernel counts them.
std::size_t shared_bytes_in_huge_pages() {
  std::ifstream totals("/proc/self/smaps_rollup");
  std::string word;
  while (totals >> word && word != "ShmemPmdMapped:") {
  }
  std::size_t kibibytes = 0;
  totals >> kibibytes;
  return kibibytes * 1024;
}

TEST(HostTransport, GivesZerosInHugePages) {
  constexpr std::size_t kWholeBytes = 6 << 20;
  constexpr std::size_t kBytes = kWholeBytes + 12345;
  const auto context = device::open_context(Device{});
  const std::size_t before = shared_bytes_in_huge_pages();
  const SharedBuffer buffer = make_host_transport(*context)->allocate(kBytes);
  EXPECT_EQ(std::count(buffer.memory.get(), buffer.memory.get() + kBytes, std::byte{0}), kBytes);
  const std::size_t after = shared_bytes_in_huge_pages();
  // The kernel would refuse any other place, and the test be skipped.
  ASSERT_EQ(std::bit_cast<std::uintptr_t>(buffer.memory.get()) % (2 << 20), 0);

  constexpr int kCollapse = 25;
  if (madvise(buffer.memory.get(), kWholeBytes, kCollapse) != 0) {
    GTEST_SKIP() << "this kernel has no huge pages for shared memory";
  }
  EXPECT_EQ(after - before, kWholeBytes);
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

TEST(Socket, StopsWaitingWhileSignalsKeepInterrupting) {
  using namespace std::chrono_literals;
  const auto [own, silent] = Socket::pair();
  const auto previous_handler = std::signal(SIGUSR1, [](int /*number*/) {});
  std::atomic<int> signals_left = 10'000;
  {
    const std::jthread profiler([&, waiter = pthread_self()](const std::stop_token& stop) {
      while (!stop.stop_requested() && --signals_left > 0) {
        pthread_kill(waiter, SIGUSR1);
        std::this_thread::sleep_for(1ms);
      }
    });
    EXPECT_FALSE(own.becomes_ready(POLLIN, 200ms));
  }
  EXPECT_GT(signals_left, 0);
  EXPECT_NE(std::signal(SIGUSR1, previous_handler), SIG_ERR);
}

TEST(Nccl, HasNoVersionWhereItIsMissing) { EXPECT_EQ(find_nccl_version("/proc/self"), 0); }

}  // namespace
}  // namespace seqweave::transport
