#include "runtime/courier.hpp"

#include <poll.h>

#include <algorithm>

#include "base/fail.hpp"

namespace seqweave::runtime {
namespace {

using namespace std::chrono_literals;

struct Greeting {
  Courier::Secret secret;
  std::int64_t rank;
};

constexpr std::size_t kHeadBytes = offsetof(Notice, payload);

bool read_notice(const transport::Socket& socket, Notice& notice) {
  // A notice is sent whole, so its rest is never far behind.
  return socket.receive(std::as_writable_bytes(std::span(&notice, 1)).first(kHeadBytes), 5s) &&
         notice.bytes <= notice.payload.size() &&
         socket.receive(std::span(notice.payload).first(notice.bytes), 5s);
}

}  // namespace

Courier::Courier(Board& board, const std::vector<int>& boards) : board_(board) {
  std::vector<std::vector<int>> members(std::ranges::max(boards) + 1);
  for (int rank = 0; rank < board.size(); ++rank) {
    members[boards[rank]].push_back(rank);
  }
  const std::vector<int>& home = members[boards[board.rank()]];
  const auto place = static_cast<std::size_t>(std::ranges::find(home, board.rank()) - home.begin());
  for (const std::vector<int>& node : members) {
    if (&node == &home) {
      continue;
    }
    outgoing_.push_back({node[place % node.size()], {}});
    for (std::size_t other = place; other < node.size(); other += home.size()) {
      incoming_.push_back({node[other], {}});
    }
  }
}

Courier::~Courier() { board_.forward_to(nullptr); }

void Courier::connect(const std::vector<transport::Endpoint>& endpoints, const Secret& secret) {
  const Greeting greeting = {secret, board_.rank()};
  for (Line& line : outgoing_) {
    line.socket = transport::Socket::connect(endpoints[line.rank], board_.timeout());
    if (!line.socket.send(std::as_bytes(std::span(&greeting, 1)))) {
      fail<GroupError>("rank {} hung up on rank {}", line.rank, board_.rank());
    }
  }
  board_.forward_to([this](const Notice& notice) { send(notice); });
}

void Courier::accept(const transport::Socket& listener, const Secret& secret) {
  const auto start = std::chrono::steady_clock::now();
  for (const Line& awaited : incoming_) {
    while (!awaited.socket) {
      if (std::chrono::steady_clock::now() - start > board_.timeout()) {
        fail<GroupError>("rank {} timed out after {:g} s waiting for rank {} to connect",
                         board_.rank(), board_.timeout().count(), awaited.rank);
      }
      transport::Socket caller = listener.accept(100ms);
      Greeting greeting{};
      if (!caller || !caller.receive(std::as_writable_bytes(std::span(&greeting, 1)), 1s)) {
        continue;
      }
      const auto line = std::ranges::find(incoming_, greeting.rank, &Line::rank);
      if (greeting.secret == secret && line != incoming_.end()) {
        line->socket = std::move(caller);
      }
    }
  }
  thread_ = std::jthread([this](const std::stop_token& stop) { relay(stop); });
}

void Courier::send(const Notice& notice) {
  const std::scoped_lock lock(mutex_);
  for (Line& line : outgoing_) {
    const auto bytes = std::as_bytes(std::span(&notice, 1)).first(kHeadBytes + notice.bytes);
    // What became of that rank is for its own notices, or their end, to tell.
    if (line.socket && !line.socket.send(bytes)) {
      line.socket = {};
    }
  }
}

void Courier::relay(const std::stop_token& stop) {
  std::vector<pollfd> watched;
  watched.reserve(incoming_.size());
  for (const Line& line : incoming_) {
    watched.push_back({line.socket.descriptor(), POLLIN, 0});
  }
  Notice notice{};
  while (!stop.stop_requested()) {
    constexpr int kMilliseconds = 50;
    if (poll(watched.data(), watched.size(), kMilliseconds) <= 0) {
      continue;
    }
    for (std::size_t index = 0; index < watched.size(); ++index) {
      if (watched[index].revents == 0) {
        continue;
      }
      if (read_notice(incoming_[index].socket, notice)) {
        board_.deliver(incoming_[index].rank, notice);
      } else {
        board_.mark_gone(incoming_[index].rank);
        watched[index].fd = -1;
      }
    }
  }
}

}  // namespace seqweave::runtime
