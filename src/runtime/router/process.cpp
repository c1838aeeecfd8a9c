#include "runtime/router/process.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/ranges.h>
#include <link.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <system_error>

#include "base/fail.hpp"

namespace seqweave::runtime {
namespace {

constexpr std::string_view kRouterName = "seqweave-router";

/// The library, extension module or program that holds this code.
std::filesystem::path own_binary() {
  Dl_info symbol{};
  link_map* binary = nullptr;
  dladdr1(&kRouterName, &symbol, reinterpret_cast<void**>(&binary), RTLD_DL_LINKMAP);
  const bool is_library = binary != nullptr && *binary->l_name != '\0';
  return std::filesystem::weakly_canonical(is_library ? binary->l_name : "/proc/self/exe");
}

std::string find_router() {
  const std::filesystem::path folder = own_binary().parent_path();
  std::vector<std::string> tried;
  // A wheel has it beside the module. A build tree and an installation have it in their bin.
  for (const char* const way : {".", "../bin", "../../bin"}) {
    tried.push_back((folder / way / kRouterName).lexically_normal());
    if (access(tried.back().c_str(), X_OK) == 0) {
      return tried.back();
    }
  }
  fail<DeviceError>(
      "SEQWEAVE_ROUTER=always, or strategy 'demand' with a dynamic mask, needs the program {}, "
      "which is built and installed with seqweave; expected it at {}",
      kRouterName, fmt::join(tried, " or "));
}

pid_t spawn(std::string path, int socket) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, socket, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, socket, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  // In a process group of its own, it does not get the terminal's Ctrl-C.
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);

  pid_t child = 0;
  const std::array<char*, 2> arguments = {path.data(), nullptr};
  const int error =
      posix_spawn(&child, path.c_str(), &files, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) {
    fail<DeviceError>("could not start {}: {}", path, std::generic_category().message(error));
  }
  return child;
}

}  // namespace

RouterProcess::~RouterProcess() {
  if (running_ != 0 && waitpid(running_, nullptr, WNOHANG) == 0) {
    // Only a process that ends by itself lets the driver tidy up. Its end closes the socket.
    shutdown(socket_.descriptor(), SHUT_WR);
    socket_.becomes_ready(POLLIN, std::chrono::seconds(2));
    kill(running_, SIGKILL);
    while (waitpid(running_, nullptr, 0) < 0 && errno == EINTR) {
    }
  }
}

void RouterProcess::start() {
  auto [own, childs] = transport::Socket::pair();
  const pid_t child = spawn(find_router(), childs.descriptor());
  const std::scoped_lock lock(mutex_);
  running_ = child;
  socket_ = std::move(own);
}

std::string RouterProcess::ending() {
  const std::scoped_lock lock(mutex_);
  int status = 0;
  // This fails, which also means that it has ended, in a program that reaps all its children.
  if (running_ != 0 && waitpid(running_, &status, WNOHANG) != 0) {
    running_ = 0;
    std::vector<std::byte> bytes;
    socket_.receive_available(bytes);
    const std::string_view words(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    if (WIFSIGNALED(status)) {
      ending_ = fmt::format("was killed by signal {}", WTERMSIG(status));
    } else {
      ending_ = words.empty() ? "ended" : fmt::format("failed: {}", words);
    }
  }
  return ending_;
}

}  // namespace seqweave::runtime
