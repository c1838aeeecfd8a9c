#include "cli/progress.hpp"

#include <fmt/format.h>

#include <chrono>

namespace seqweave::cli {

Progress::Progress() : thread_([this](const std::stop_token& stop) { report(stop); }) {}

void Progress::begin(std::string activity) {
  const std::scoped_lock lock(mutex_);
  activity_ = std::move(activity);
}

void Progress::report(const std::stop_token& stop) {
  using namespace std::chrono_literals;
  std::unique_lock lock(mutex_);
  std::string shown;
  for (int seconds = 1; !wake_.wait_for(lock, stop, 1s, [&] { return stop.stop_requested(); });
       ++seconds) {
    if (activity_ != shown || seconds % 5 == 0) {
      fmt::print(stderr, "[{:3} s] {}\n", seconds, activity_);
      shown = activity_;
    }
  }
}

}  // namespace seqweave::cli
