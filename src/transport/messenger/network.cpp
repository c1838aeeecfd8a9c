#include "transport/network.hpp"

#include <fmt/ranges.h>

#include <set>

#include "base/fail.hpp"

namespace seqweave::transport {
namespace {

using namespace std::chrono_literals;

/// A CPU queue does its work as it is enqueued, so an exchange waits for its messages.
class MessengerNetwork final : public MessageNetwork {
 public:
  MessengerNetwork(std::unique_ptr<Messenger> messenger, Peers peers)
      : messenger_(std::move(messenger)), name_(messenger_->name()), peers_(std::move(peers)) {}

  std::string name() const override { return name_; }
  int processors() const override { return 0; }
  void abandon() override {}

  void exchange(const std::vector<Message>& sends, const std::vector<Message>& receives,
                device::Queue& /*queue*/) override {
    std::set<int> partners;
    for (const auto* messages : {&sends, &receives}) {
      for (const Message& message : *messages) {
        partners.insert(message.peer);
      }
    }
    const std::vector ranks(partners.begin(), partners.end());
    std::string error;
    auto deadline = std::chrono::steady_clock::time_point::max();
    // After an error the group gets a moment to learn the cause, which says more than the error.
    const auto attempt = [&](const auto& step) {
      try {
        return error.empty() ? step() : std::chrono::steady_clock::now() > deadline;
      } catch (const GroupError& failure) {
        error = failure.what();
        deadline = std::chrono::steady_clock::now() + 1s;
        return false;
      }
    };
    attempt([&] {
      messenger_->start(sends, receives);
      return true;
    });
    peers_.await([&] { return attempt([&] { return messenger_->wait(20ms); }); }, ranks,
                 "exchange its part of the call");
    if (!error.empty()) {
      fail<GroupError>("rank {} could not exchange messages with rank {} over {}: {}", peers_.rank,
                       fmt::join(ranks, ", "), name_, error);
    }
  }

 private:
  std::unique_ptr<Messenger> messenger_;
  std::string name_;
  Peers peers_;
};

}  // namespace

std::unique_ptr<MessageNetwork> open_messenger(const Bootstrap& bootstrap, const Peers& peers) {
  if (!bootstrap.connect) {
    fail("the bootstrap has no connect; expected one for CPU ranks on several nodes");
  }
  // Nobody enters the caller's collective unless all can.
  peers.broadcast({});
  return std::make_unique<MessengerNetwork>(bootstrap.connect(), peers);
}

}  // namespace seqweave::transport
