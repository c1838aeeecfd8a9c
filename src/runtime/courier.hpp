#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/board.hpp"
#include "transport/socket.hpp"

namespace seqweave::runtime {

/// Keeps the boards of several nodes in step. A rank sends what it writes on its own board to one
/// rank of each other node, whose thread copies it onto the board there. No tensor comes this way.
class Courier {
 public:
  using Secret = std::array<std::uint64_t, 2>;

  /// `boards` has, for each rank, the number of its board, counted from 0.
  Courier(Board& board, const std::vector<int>& boards);
  Courier(const Courier&) = delete;
  Courier& operator=(const Courier&) = delete;
  ~Courier();

  /// `endpoints` has every rank's listening socket.
  void connect(const std::vector<transport::Endpoint>& endpoints, const Secret& secret);
  /// Once all ranks have connected. Callers that lack the secret are dropped.
  void accept(const transport::Socket& listener, const Secret& secret);

 private:
  struct Line {
    int rank;
    transport::Socket socket;
  };

  void send(const Notice& notice);
  void relay(const std::stop_token& stop);

  Board& board_;
  std::mutex mutex_;  ///< For `outgoing_`: the watchdog sends too.
  std::vector<Line> outgoing_;
  std::vector<Line> incoming_;
  std::jthread thread_;
};

}  // namespace seqweave::runtime
