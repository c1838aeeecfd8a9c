#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

namespace seqweave::cli {

/// Says on standard error what is being done, once that has taken a second, and every few seconds
/// from then on. Quick work prints nothing.
class Progress {
 public:
  Progress();
  void begin(std::string activity);

 private:
  void report(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::string activity_;
  std::jthread thread_;
};

}  // namespace seqweave::cli
