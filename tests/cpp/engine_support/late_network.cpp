#include "engine_support/late_network.hpp"

#include <algorithm>
#include <atomic>
#include <barrier>
#include <deque>
#include <map>
#include <mutex>
#include <ranges>
#include <utility>

#include "base/fail.hpp"
#include "engine_support/jitter.hpp"

namespace seqweave::testing {

struct LateNetwork::State {
  explicit State(int ranks) : meeting(ranks), arenas(ranks), warned(ranks), named(ranks) {}

  std::mutex mutex;
  std::barrier<> meeting;
  std::map<std::pair<int, int>, std::deque<Message>> unreceived;  ///< By sender and receiver.
  std::map<std::array<int, 3>, std::uint64_t> counters;           ///< By owner, writer and channel.
  std::vector<std::vector<std::byte>> arenas;
  std::vector<bool> warned;             ///< By rank.
  std::vector<std::vector<int>> named;  ///< By rank: see `warned_before_puts`.

  void offer(int rank, const std::vector<Message>& sends) {
    const std::scoped_lock lock(mutex);
    for (const Message& sent : sends) {
      unreceived[{rank, sent.peer}].push_back(sent);
    }
  }

  void complete(int rank, const std::vector<Message>& sends, const std::vector<Message>& receives) {
    for (const Message& received : receives) {
      await([&] { return take(rank, received); });
    }
    for (const Message& sent : sends) {
      await([&] { return unreceived[{rank, sent.peer}].empty(); });
    }
  }

  bool take(int rank, const Message& received) {
    std::deque<Message>& waiting = unreceived[{received.peer, rank}];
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
                std::uint64_t /*serial*/, device::Queue& queue) override {
    post(queue, [this, sends, receives] {
      state_->offer(rank_, sends);
      state_->complete(rank_, sends, receives);
    });
  }
};

class LateMessenger final : public Messenger {
 public:
  LateMessenger(std::shared_ptr<LateNetwork::State> state, int rank)
      : state_(std::move(state)), rank_(rank) {}

  std::string name() const override { return "late"; }

  void start(const std::vector<Message>& sends, const std::vector<Message>& receives) override {
    state_->offer(rank_, sends);
    state_->complete(rank_, sends, receives);
  }

  bool wait(std::chrono::duration<double> /*patience*/) override { return true; }

 private:
  std::shared_ptr<LateNetwork::State> state_;
  int rank_;
};

class Puts final : public Endpoint<transport::PutNetwork> {
 public:
  Puts(std::shared_ptr<LateNetwork::State> state, int rank, std::uint64_t* released)
      : Endpoint(std::move(state), rank), released_(released != nullptr ? released : &never_set_) {}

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
      const std::scoped_lock lock(state_->mutex);
      state_->named[rank_] = std::exchange(named_, {});
    });
  }

  void signal(std::span<const int> peers, int channel, std::uint64_t value,
              device::Queue& queue) override {
    post(queue, [this, channel, value, targets = std::vector(peers.begin(), peers.end())] {
      const std::scoped_lock lock(state_->mutex);
      pass_on(targets);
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

  void warn(std::span<const int> peers, device::Queue& queue) override {
    post(queue, [this, targets = std::vector(peers.begin(), peers.end())] {
      const std::scoped_lock lock(state_->mutex);
      pass_on(targets);
      named_ = in_flight_.empty() ? targets : std::vector<int>();
    });
  }

  void heed(device::Queue& queue) override {
    post(queue, [this] {
      const std::scoped_lock lock(state_->mutex);
      pass_on({});
    });
  }

 private:
  void pass_on(const std::vector<int>& targets) {
    const std::atomic_ref released(*released_);
    if (state_->warned[rank_]) {
      released = 1;
    }
    for (const int peer : targets) {
      state_->warned[peer] = state_->warned[peer] || released != 0;
    }
  }

  std::uint64_t never_set_ = 0;
  std::uint64_t* released_;
  std::vector<int> named_;
  std::vector<device::ByteCopy> in_flight_;
};

}  // namespace

LateNetwork::LateNetwork(int ranks) : state_(std::make_shared<State>(ranks)) {}

std::unique_ptr<transport::MessageNetwork> LateNetwork::messages(int rank) const {
  return std::make_unique<Messages>(state_, rank);
}

std::unique_ptr<transport::PutNetwork> LateNetwork::puts(int rank, std::uint64_t* released) const {
  return std::make_unique<Puts>(state_, rank, released);
}

std::unique_ptr<Messenger> LateNetwork::messenger(int rank) const {
  return std::make_unique<LateMessenger>(state_, rank);
}

std::vector<int> LateNetwork::warned_before_puts(int rank) const {
  const std::scoped_lock lock(state_->mutex);
  return state_->named[rank];
}

}  // namespace seqweave::testing
