// What the CPU kernel promises beyond the contract that all kernels share.

#include <future>

#include "idle_queue.hpp"
#include "kernel_support/comparison.hpp"
#include "kernels/backends.hpp"
#include "seqweave/error.hpp"

namespace seqweave::kernels::test {
namespace {

/// Claims any number of threads, however many cores the machine has.
class QueueWithThreads final : public device::IdleQueue {
 public:
  explicit QueueWithThreads(int threads) : threads_(threads) {}

  int processors() const override { return threads_; }

 private:
  int threads_;
};

Image run_with_threads(const AttentionKernel& kernel, const Scenario& scenario, int threads) {
  Image image(scenario);
  std::vector<device::Memory> buffers;
  buffers.reserve(image.buffers.size());
  for (Buffer& buffer : image.buffers) {
    buffers.emplace_back(buffer.bytes.data(), [](std::byte* /*unowned*/) {});
  }
  QueueWithThreads queue(threads);
  device::Tables tables;
  const auto launch = kernel.prepare(scenario.launches().front(), threads, tables);
  tables.load(*device::open_context(Device{}), queue);
  launch->run(image.tensors(buffers, {}), queue);
  return image;
}

TEST(CpuAttention, ConcurrentRanksGetTheSameBitsFromAnyNumberOfThreads) {
  Scenario scenario(ElementType::Float32, 64);
  const KeyRun keys = scenario.place_keys(500);
  for (int run = 0; run < 12; ++run) {
    scenario.attend(scenario.place_queries(1 + 41 * run), {slice(keys, run, 500 - 37 * run)});
  }
  const auto kernel = make_cpu_attention();
  const Image alone = run_with_threads(*kernel, scenario, 1);
  ASSERT_TRUE(matches_reference(scenario, compute_reference(scenario, Image(scenario)), 0, alone));

  std::vector<std::future<Image>> ranks;
  for (const int threads : {2, 3, 7, 64}) {
    ranks.push_back(std::async(
        std::launch::async, [&, threads] { return run_with_threads(*kernel, scenario, threads); }));
  }
  for (std::future<Image>& rank : ranks) {
    EXPECT_TRUE(same_bits(rank.get(), alone));
  }
}

TEST(CpuAttention, RefusesWorkThatItCannotCompute) {
  const auto kernel = make_cpu_attention();
  device::Tables tables;
  for (const int head_dim : {0, 12, 136}) {
    EXPECT_THROW(kernel->prepare({.head_dim = head_dim}, 1, tables), ArgumentError) << head_dim;
  }
  EXPECT_THROW(kernel->prepare({.type = ElementType::Bool, .head_dim = 64}, 1, tables),
               ArgumentError);
}

}  // namespace
}  // namespace seqweave::kernels::test
