#include "transport/network.hpp"

#include <algorithm>
#include <future>
#include <thread>

namespace seqweave::transport {

void Peers::supervise(std::function<void()> call, std::string_view purpose) const {
  std::packaged_task<void()> task(std::move(call));
  std::future<void> outcome = task.get_future();
  std::thread(std::move(task)).detach();
  await([&] { return outcome.wait_for(std::chrono::milliseconds(1)) == std::future_status::ready; },
        reached, purpose);
  outcome.get();
}

void Peers::await_cause(std::span<const int> ranks) const {
  using Clock = std::chrono::steady_clock;
  const std::chrono::duration<double> moment(std::min(1.0, timeout_seconds / 2));
  const auto deadline = Clock::now() + moment;
  await([&] { return Clock::now() > deadline; }, ranks, kExchanging);
}

}  // namespace seqweave::transport
