// seqweave-router, which a rank starts for itself. Its standard input and standard error are a
// socket to that rank, and it ends when the rank does.

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <thread>

#include "base/fail.hpp"
#include "runtime/router/dispatcher.hpp"
#include "transport/socket.hpp"

namespace seqweave::runtime {
namespace {

using namespace std::chrono_literals;

/// The rank's program may have opened files that stay open in its children.
void close_inherited_files() {
  std::vector<int> descriptors;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    descriptors.push_back(std::stoi(entry.path().filename()));
  }
  for (const int descriptor : descriptors) {
    if (descriptor > STDERR_FILENO) {
      close(descriptor);
    }
  }
}

void obey(orders::Order order, std::optional<Dispatcher>& dispatcher) {
  if (const auto* const join = std::get_if<orders::Join>(&order)) {
    dispatcher.emplace(*join);
  } else if (!dispatcher) {
    fail<Error>("it got an order before it had joined a group");
  } else if (const auto* const open = std::get_if<orders::Open>(&order)) {
    dispatcher->open(*open);
  } else {
    dispatcher->add(std::get<orders::Job>(std::move(order)));
  }
}

void serve(const transport::Socket& socket) {
  const pid_t parent = getppid();
  std::optional<Dispatcher> dispatcher;
  std::vector<std::byte> received;
  auto last_change = std::chrono::steady_clock::now();
  // A child that the rank made by a bare clone can keep the socket open after the rank's death.
  while (socket.receive_available(received) && getppid() == parent) {
    // Orders are taken even while a job waits, so that the rank can run any number of calls ahead.
    while (std::optional<orders::Order> order = orders::take(received)) {
      obey(std::move(*order), dispatcher);
      last_change = std::chrono::steady_clock::now();
    }
    while (dispatcher && dispatcher->advance()) {
      last_change = std::chrono::steady_clock::now();
    }
    if (!dispatcher || !dispatcher->has_jobs()) {
      socket.becomes_ready(POLLIN, 100ms);
    } else if (std::chrono::steady_clock::now() - last_change < 20ms) {
      // Within a call, every delay here idles a link.
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(50us);
    }
  }
}

}  // namespace
}  // namespace seqweave::runtime

int main() {
  struct stat input{};
  if (fstat(STDIN_FILENO, &input) != 0 || !S_ISSOCK(input.st_mode)) {
    std::fputs("seqweave starts this program itself, to issue a rank's copies\n", stderr);
    return 2;
  }
  try {
    seqweave::runtime::close_inherited_files();
    seqweave::runtime::serve(seqweave::transport::Socket(STDIN_FILENO));
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return 1;
  }
}
