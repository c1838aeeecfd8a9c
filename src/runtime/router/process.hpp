#pragma once

#include <sys/types.h>

#include <mutex>
#include <string>

#include "transport/socket.hpp"

namespace seqweave::runtime {

/// The child process that runs seqweave-router. It ends, and is reaped, with this object.
class RouterProcess {
 public:
  RouterProcess() = default;
  RouterProcess(const RouterProcess&) = delete;
  RouterProcess& operator=(const RouterProcess&) = delete;
  ~RouterProcess();

  /// Once. Throws, naming where it looked, if the program is not there.
  void start();
  /// Empty until then.
  const transport::Socket& socket() const { return socket_; }

  /// Completes "the router ..." if the process has ended, and is empty otherwise. For any thread.
  std::string ending();

 private:
  std::mutex mutex_;
  transport::Socket socket_;
  pid_t running_ = 0;
  std::string ending_;
};

}  // namespace seqweave::runtime
