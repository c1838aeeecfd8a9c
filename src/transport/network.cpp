#include "transport/network.hpp"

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

}  // namespace seqweave::transport
