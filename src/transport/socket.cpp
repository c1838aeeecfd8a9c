#include "transport/socket.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <system_error>

#include "base/fail.hpp"

namespace seqweave::transport {
namespace {

/// Closed in a forked child, which would otherwise hide its parent's death from the peers.
struct OpenSockets {
  std::mutex mutex;
  std::set<int> descriptors;
};

OpenSockets& open_sockets() {
  // Never destroyed: a group may outlive the statics.
  static auto* const instance = new OpenSockets;
  return *instance;
}

void close_after_fork(int descriptor) {
  OpenSockets& open = open_sockets();
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { open_sockets().mutex.lock(); }, [] { open_sockets().mutex.unlock(); },
                     [] {
                       std::ranges::for_each(std::exchange(open_sockets().descriptors, {}), close);
                       open_sockets().mutex.unlock();
                     });
  const std::scoped_lock lock(open.mutex);
  open.descriptors.insert(descriptor);
}

socklen_t length_of(int family) {
  return family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
}

sockaddr* raw(Endpoint& endpoint) { return reinterpret_cast<sockaddr*>(&endpoint.address); }
const sockaddr* raw(const Endpoint& endpoint) {
  return reinterpret_cast<const sockaddr*>(&endpoint.address);
}

/// Without its port.
Endpoint to_endpoint(const sockaddr* address) {
  Endpoint endpoint;
  std::memcpy(&endpoint.address, address, length_of(address->sa_family));
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  reinterpret_cast<sockaddr_in&>(endpoint.address).sin_port = 0;
  return endpoint;
}

bool is_local(const Endpoint& endpoint) {
  const std::string text = endpoint.text();
  return text.starts_with("127.") || text.starts_with("::1 ") || text.starts_with("fe80:");
}

/// The first address, IPv4 before IPv6, of an interface that is up and passes `wanted`.
template <class Wanted>
std::optional<Endpoint> find_interface(const Wanted& wanted) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) {
    return std::nullopt;
  }
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
      if (entry->ifa_addr != nullptr && entry->ifa_addr->sa_family == family &&
          (entry->ifa_flags & IFF_UP) != 0 &&
          wanted(std::string_view(entry->ifa_name), to_endpoint(entry->ifa_addr))) {
        return to_endpoint(entry->ifa_addr);
      }
    }
  }
  return std::nullopt;
}

/// Connecting a datagram socket looks up the route and sends nothing.
std::optional<Endpoint> source_towards(const char* host) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_DGRAM;
  addrinfo* found = nullptr;
  if (host == nullptr || getaddrinfo(host, "1", &hints, &found) != 0) {
    return std::nullopt;
  }
  const int probe = socket(found->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  Endpoint source;
  socklen_t length = sizeof(source.address);
  const bool routed = connect(probe, found->ai_addr, found->ai_addrlen) == 0 &&
                      getsockname(probe, raw(source), &length) == 0;
  close(probe);
  freeaddrinfo(found);
  return routed && !is_local(source) ? std::optional(to_endpoint(raw(source))) : std::nullopt;
}

void check(int error, std::string_view action, const Endpoint& endpoint) {
  if (error != 0) {
    fail<DeviceError>(
        "could not {} {}: {}; set SEQWEAVE_SOCKET_IFNAME to an interface on which the nodes reach "
        "each other",
        action, endpoint.text(), std::generic_category().message(error));
  }
}

}  // namespace

Endpoint Endpoint::loopback() {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  return to_endpoint(reinterpret_cast<const sockaddr*>(&address));
}

Endpoint Endpoint::outward() {
  std::optional<Endpoint> found;
  if (const char* const chosen = std::getenv("SEQWEAVE_SOCKET_IFNAME")) {
    found = find_interface([&](std::string_view name, const Endpoint&) { return name == chosen; });
    if (!found) {
      fail("SEQWEAVE_SOCKET_IFNAME is '{}'; expected an interface that is up and has an address",
           chosen);
    }
  }
  if (!found) {
    found = source_towards(std::getenv("MASTER_ADDR"));
  }
  if (!found) {
    found = find_interface([](std::string_view name, const Endpoint& endpoint) {
      return !is_local(endpoint) && !name.starts_with("docker") && !name.starts_with("virbr");
    });
  }
  if (!found) {
    fail<DeviceError>("the group spans several hosts, but this one has no network interface");
  }
  return *found;
}

std::string Endpoint::text() const {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(raw(*this), length_of(address.ss_family), host.data(), host.size(), port.data(),
              port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  return fmt::format("{} port {}", host.data(), port.data());
}

Socket::Socket(int descriptor) : descriptor_(descriptor) {
  if (descriptor >= 0) {
    close_after_fork(descriptor);
  }
}

Socket& Socket::operator=(Socket&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

Socket::~Socket() {
  if (descriptor_ >= 0) {
    const std::scoped_lock lock(open_sockets().mutex);
    open_sockets().descriptors.erase(descriptor_);
    close(descriptor_);
  }
}

Socket Socket::open(const Endpoint& endpoint) {
  Socket opened(socket(endpoint.address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  check(opened ? 0 : errno, "open a socket for", endpoint);
  return opened;
}

std::pair<Socket, Socket> Socket::pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail<DeviceError>("could not open a pair of sockets: {}",
                      std::generic_category().message(errno));
  }
  return {Socket(ends[0]), Socket(ends[1])};
}

Socket Socket::listen(Endpoint& endpoint) {
  Socket listener = open(endpoint);
  socklen_t length = length_of(endpoint.address.ss_family);
  const bool listening = bind(listener.descriptor_, raw(endpoint), length) == 0 &&
                         ::listen(listener.descriptor_, SOMAXCONN) == 0 &&
                         getsockname(listener.descriptor_, raw(endpoint), &length) == 0;
  check(listening ? 0 : errno, "listen on", endpoint);
  return listener;
}

Socket Socket::connect(const Endpoint& endpoint, Seconds patience) {
  Socket link = open(endpoint);
  const int on = 1;
  setsockopt(link.descriptor_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  int error = 0;
  if (::connect(link.descriptor_, raw(endpoint), length_of(endpoint.address.ss_family)) != 0) {
    error = errno == EINPROGRESS ? ETIMEDOUT : errno;
  }
  if (error == ETIMEDOUT && link.becomes_ready(POLLOUT, patience)) {
    socklen_t length = sizeof(error);
    getsockopt(link.descriptor_, SOL_SOCKET, SO_ERROR, &error, &length);
  }
  check(error, "connect to", endpoint);
  return link;
}

Socket Socket::accept(Seconds patience) const {
  return becomes_ready(POLLIN, patience)
             ? Socket(accept4(descriptor_, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC))
             : Socket();
}

bool Socket::send(std::span<const std::byte> bytes) const {
  return ::send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes);
}

bool Socket::receive(std::span<std::byte> bytes, Seconds patience) const {
  while (!bytes.empty()) {
    const ssize_t count = recv(descriptor_, bytes.data(), bytes.size(), 0);
    if (count > 0) {
      bytes = bytes.subspan(count);
    } else if (count == 0 || errno != EAGAIN || !becomes_ready(POLLIN, patience)) {
      return false;
    }
  }
  return true;
}

std::size_t Socket::send_some(std::span<const std::byte> bytes) const {
  return std::max<ssize_t>(0, ::send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL));
}

bool Socket::receive_available(std::vector<std::byte>& bytes) const {
  std::array<std::byte, 16384> piece{};
  while (true) {
    const ssize_t count = recv(descriptor_, piece.data(), piece.size(), 0);
    if (count <= 0) {
      return count < 0 && errno == EAGAIN;
    }
    bytes.insert(bytes.end(), piece.begin(), piece.begin() + count);
  }
}

bool Socket::becomes_ready(short events, Seconds patience) const {
  constexpr double kLongestMilliseconds = 1e9;
  const auto start = std::chrono::steady_clock::now();
  pollfd watched{descriptor_, events, 0};
  int ready = -1;
  do {
    // A profiler's signals would otherwise start the wait anew for ever.
    const Seconds left = patience - (std::chrono::steady_clock::now() - start);
    const double milliseconds =
        std::clamp(std::ceil(left.count() * 1e3), 0.0, kLongestMilliseconds);
    ready = poll(&watched, 1, static_cast<int>(milliseconds));
  } while (ready < 0 && errno == EINTR);
  return ready > 0;
}

}  // namespace seqweave::transport
