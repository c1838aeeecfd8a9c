#include "engine_support/late_network.hpp"

#include <algorithm>
#include <barrier>
#include <deque>
#include <map>
#include <mutex>
#include <ranges>

#include "base/fail.hpp"
#include "engine_support/jitter.hpp"

namespace seqweave::testing {

struct LateNetwork::State {
  explicit State(int ranks) : meeting(ranks), arenas(ranks) {}

  std::mutex mutex;
  std::barrier<> meeting;
  std::map<std::pair<int, int>, std::deque<Message>> unreceived;  ///< By sender and receiver.
  std::map<std::array<int, 3>, std::uint64_t> counters;           ///< By owner, writer and channel.
  std::vector<std::vector<std::byte>> arenas;

  template <class Condition>
  void await(const Condition& condition) {
    spin_until([&] {
      const std::scoped_lock lock(mutex);
      return condition();
    });
  }
};

namespace {

template <class Interface>
class Endpoint : public Interface {
 public:
  Endpoint(std::shared_ptr<LateNetwork::State> state, int rank)
      : state_(std::move(state)), rank_(rank) {}

  std::string name() const override { return "late"; }
  int processors() const override { return 0; }
  void abandon() override {}

 protected:
  std::shared_ptr<LateNetwork::State> state_;
  int rank_;
};

class Messages final : public Endpoint<transport::MessageNetwork> {
 public:
  using Endpoint::Endpoint;

  void exchange(const std::vector<Message>& sends, const std::vector<Message>& receives,
                device::Queue& queue) override {
    post(queue, [this, sends, receives] {
      {
        const std::scoped_lock lock(state_->mutex);
        for (const Message& sent : sends) {
          state_->unreceived[{rank_, sent.peer}].push_back(sent);
        }
      }
      for (const Message& received : receives) {
        state_->await([&] { return take(received); });
      }
      for (const Message& sent : sends) {
        state_->await([&] { return state_->unreceived[{rank_, sent.peer}].empty(); });
      }
    });
  }

 private:
  bool take(const Message& received) {
    std::deque<Message>& waiting = state_->unreceived[{received.peer, rank_}];
    if (waiting.empty()) {
      return false;
    }
    if (waiting.front().bytes != received.bytes) {
      fail<Error>("a send of {} bytes met a receive of {}", waiting.front().bytes, received.bytes);
    }
    std::copy_n(waiting.front().data.get(), received.bytes, received.data.get());
    waiting.pop_front();
    return true;
  }
};

class Puts final : public Endpoint<transport::PutNetwork> {
 public:
  using Endpoint::Endpoint;

  std::byte* allocate(std::size_t bytes) override {
    state_->arenas[rank_] = std::vector(bytes, std::byte{0xFF});
    state_->meeting.arrive_and_wait();
    return mapped_arena(rank_);
  }

  bool maps(int /*peer*/) const override { return true; }
  std::byte* mapped_arena(int peer) const override { return state_->arenas[peer].data(); }

  void put(int peer, std::int64_t to_offset, std::int64_t from_offset, std::size_t bytes,
           device::Queue& queue) override {
    post(queue, [=, this] {
      // The target is spoiled from now on, and the source is read at the last moment.
      std::fill_n(mapped_arena(peer) + to_offset, bytes, std::byte{0xFF});
      in_flight_.push_back(
          {mapped_arena(peer) + to_offset, mapped_arena(rank_) + from_offset, bytes});
    });
  }

  void complete_puts(device::Queue& queue) override {
    post(queue, [this] {
      for (const device::ByteCopy& copy : in_flight_ | std::views::reverse) {
        std::copy_n(copy.from, copy.bytes, copy.to);
      }
      in_flight_.clear();
    });
  }

  void signal(std::span<const int> peers, int channel, std::uint64_t value,
              device::Queue& queue) override {
    post(queue, [this, channel, value, targets = std::vector(peers.begin(), peers.end())] {
      const std::scoped_lock lock(state_->mutex);
      for (const int peer : targets) {
        state_->counters[{peer, rank_, channel}] = value;
      }
    });
  }

  void wait(int peer, int channel, std::uint64_t value, device::Queue& queue) override {
    post(queue, [=, this] {
      state_->await([&] { return state_->counters[{rank_, peer, channel}] >= value; });
    });
  }

 private:
  std::vector<device::ByteCopy> in_flight_;
};

}  // namespace

LateNetwork::LateNetwork(int ranks) : state_(std::make_shared<State>(ranks)) {}

std::unique_ptr<transport::MessageNetwork> LateNetwork::messages(int rank) const {
  return std::make_unique<Messages>(state_, rank);
}

std::unique_ptr<transport::PutNetwork> LateNetwork::puts(int rank) const {
  return std::make_unique<Puts>(state_, rank);
}

}  // namespace seqweave::testing
