#include "cli/twins.hpp"

#include <fmt/ranges.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstring>
#include <optional>
#include <system_error>
#include <thread>

#include "base/fail.hpp"

namespace seqweave::cli {
namespace {

int checked(int result, std::string_view action) {
  if (result < 0) {
    fail<Error>("could not {}: {}", action, std::generic_category().message(errno));
  }
  return result;
}

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(number_); }

  int number() const { return number_; }

 private:
  int number_;
};

/// Unlike a pipe it never fills, and unlike a temporary file it has no name.
Descriptor make_log() {
  return Descriptor(checked(memfd_create("log", MFD_CLOEXEC), "make a file in memory"));
}

std::string tail_of(const Descriptor& log, off_t most_bytes) {
  const off_t size = lseek(log.number(), 0, SEEK_END);
  std::string text(std::clamp<off_t>(size, 0, most_bytes), ' ');
  text.resize(
      std::max<ssize_t>(0, pread(log.number(), text.data(), text.size(), size - std::ssize(text))));
  return text.erase(text.find_last_not_of("\n .") + 1);
}

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(), [](std::string& one) { return one.data(); });
  return pointers;
}

class Child {
 public:
  Child(Command command, const Descriptor& input) : tidy_up_(std::move(command.tidy_up)) {
    const std::vector<char*> words = pointers_to(command.words);
    const std::vector<char*> environment = pointers_to(command.environment);
    const pid_t parent = getpid();
    id_ = checked(fork(), "start a process");
    if (id_ != 0) {
      return;
    }
    // The parent has threads, so nothing here may allocate or lock.
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent &&
        dup2(input.number(), STDIN_FILENO) >= 0 && dup2(output_.number(), STDOUT_FILENO) >= 0 &&
        dup2(errors_.number(), STDERR_FILENO) >= 0) {
      execve(words.front(), words.data(), environment.data());
    }
    constexpr int kCannotRun = 127;
    _exit(kCannotRun);
  }

  ~Child() {
    if (!has_ended()) {
      kill(id_, SIGKILL);
      waitpid(id_, nullptr, 0);
    }
    if (tidy_up_) {
      tidy_up_(id_);
    }
  }

  bool has_ended() {
    if (int status = 0; !status_ && waitpid(id_, &status, WNOHANG) != 0) {
      status_ = status;
    }
    return status_.has_value();
  }

  bool has_failed() { return has_ended() && status_ != 0; }

  std::string output() const { return tail_of(output_, 1 << 20); }

  std::string describe(double waited_seconds) const {
    const int status = status_.value_or(0);
    const std::string how =
        !status_ ? fmt::format("had not finished after {:.2g} s", waited_seconds)
        : WIFSIGNALED(status)
            ? fmt::format("died of signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)))
            : fmt::format("ended with status {}", WEXITSTATUS(status));
    const std::string errors = tail_of(errors_, 500);
    return errors.empty() ? how : fmt::format("{}, saying \"{}\"", how, errors);
  }

 private:
  std::function<void(int)> tidy_up_;
  Descriptor output_ = make_log();
  Descriptor errors_ = make_log();
  pid_t id_ = 0;
  std::optional<int> status_;
};

/// Only the children keep the sockets, so that each sees the other's end as the end of its input.
std::array<Child, 2> start_twins(const std::array<Command, 2>& commands) {
  std::array<int, 2> ends{};
  checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "make a socket pair");
  const Descriptor first(ends[0]);
  const Descriptor second(ends[1]);
  return {Child(commands[0], first), Child(commands[1], second)};
}

void pass_bytes(std::span<std::byte> bytes, bool sending) {
  while (!bytes.empty()) {
    const ssize_t count = sending ? send(STDIN_FILENO, bytes.data(), bytes.size(), MSG_NOSIGNAL)
                                  : recv(STDIN_FILENO, bytes.data(), bytes.size(), 0);
    if (count > 0) {
      bytes = bytes.subspan(count);
    } else if (count == 0 || errno != EINTR) {
      fail<GroupError>("the other rank has gone");
    }
  }
}

}  // namespace

std::string run_twins(const std::array<Command, 2>& commands, double seconds) {
  const auto start = std::chrono::steady_clock::now();
  std::array<Child, 2> children = start_twins(commands);
  double waited = 0;
  while (waited < seconds && !std::ranges::all_of(children, &Child::has_ended)) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    waited = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    if (std::ranges::any_of(children, &Child::has_failed)) {
      // The first to end may be only the first to notice, so the other gets a moment to say more.
      seconds = std::min(seconds, waited + 1);
    }
  }
  std::vector<std::string> failures;
  for (int rank = 0; rank < 2; ++rank) {
    if (!children[rank].has_ended() || children[rank].has_failed()) {
      failures.push_back(fmt::format("rank {} {}", rank, children[rank].describe(waited)));
    }
  }
  if (!failures.empty()) {
    fail<GroupError>("{}", fmt::join(failures, "; "));
  }
  return children[0].output();
}

Bootstrap twin_bootstrap(int rank) {
  return {rank, 2, [rank](std::span<const std::byte> mine) {
            std::vector<std::byte> all(2 * mine.size());
            std::ranges::copy(mine, all.data() + rank * mine.size());
            for (int sender = 0; sender < 2; ++sender) {
              pass_bytes(std::span(all).subspan(sender * mine.size(), mine.size()), sender == rank);
            }
            return all;
          }};
}

}  // namespace seqweave::cli
