#pragma once

#include <sys/socket.h>

#include <chrono>
#include <cstddef>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace seqweave::transport {

/// An IPv4 or IPv6 address with a port. Plain data.
struct Endpoint {
  sockaddr_storage address{};

  static Endpoint loopback();
  /// Where other hosts can reach this one: on the interface that SEQWEAVE_SOCKET_IFNAME names, else
  /// on the way to MASTER_ADDR, else on the first interface that is neither local nor a container
  /// bridge.
  static Endpoint outward();

  std::string text() const;
};

/// A stream socket: TCP, or one of a private pair. No method waits longer than it is told to.
/// A forked child loses it, and must neither use nor destroy its copy.
class Socket {
 public:
  using Seconds = std::chrono::duration<double>;

  Socket() = default;
  /// Takes over a descriptor that does not block.
  explicit Socket(int descriptor);
  Socket(Socket&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Socket& operator=(Socket&& other) noexcept;
  ~Socket();

  static std::pair<Socket, Socket> pair();
  /// On a free port, which it writes into `endpoint`.
  static Socket listen(Endpoint& endpoint);
  static Socket connect(const Endpoint& endpoint, Seconds patience);
  /// Empty if nobody connects in time.
  Socket accept(Seconds patience) const;

  /// False if the peer is gone or has stopped reading; the socket is then of no more use.
  bool send(std::span<const std::byte> bytes) const;
  /// Fills `bytes`. False if the peer is gone or they do not come in time.
  bool receive(std::span<std::byte> bytes, Seconds patience) const;

  /// Sends as many bytes as there is room for now, and returns their number.
  std::size_t send_some(std::span<const std::byte> bytes) const;
  /// Appends what has arrived. False if the peer is gone.
  bool receive_available(std::vector<std::byte>& bytes) const;
  /// `events` are those of poll.
  bool becomes_ready(short events, Seconds patience) const;

  int descriptor() const { return descriptor_; }
  explicit operator bool() const { return descriptor_ >= 0; }

 private:
  static Socket open(const Endpoint& endpoint);

  int descriptor_ = -1;
};

}  // namespace seqweave::transport
