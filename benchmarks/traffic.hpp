#pragma once

#include <deque>

#include "planner/planner.hpp"
#include "runtime/executor.hpp"

namespace seqweave::benchmarks {

constexpr Device kGpu = {DeviceKind::Cuda, 0};
constexpr Shape kFlagship = {.heads = 24, .head_dim = 128};
constexpr std::int64_t kRowBytes = 256;

/// The transfers of a placed plan with their signals, run by the executors of its ranks as threads
/// on one GPU. Its kernels are left out.
class Traffic {
 public:
  Traffic(device::Context& context, const BlockMask& mask, planner::Strategy strategy, int ranks);

  /// A block that several ranks want goes up once, and down for each.
  std::int64_t up_bytes() const { return bytes_of(plan::Lane::Send); }
  std::int64_t down_bytes() const { return bytes_of(plan::Lane::Receive); }

  /// Returns when the last transfer has ended.
  void run();

  /// Numbers all rows, runs, and compares with the plan's copies done one by one.
  void check_rows();

 private:
  struct Member {
    std::optional<runtime::Membership> membership;
    std::unique_ptr<device::Queue> queue;
    std::vector<device::Memory> inputs;
    runtime::Call call;
    runtime::Program program;
    std::optional<runtime::Executor> executor;
    std::uint64_t last_receive = 0;
  };

  std::int64_t bytes_of(plan::Lane lane) const;
  std::byte* arena_of(int rank) const { return members_[rank].executor->workspace().arena(); }

  device::Context& context_;
  plan::Plan plan_;
  std::deque<Member> members_;
  std::uint64_t calls_ = 0;
};

}  // namespace seqweave::benchmarks
