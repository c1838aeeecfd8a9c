#include "transport/network.hpp"

#include <fmt/ranges.h>

#include <atomic>
#include <set>

#include "base/fail.hpp"
#include "transport/transport.hpp"

namespace seqweave::transport {
namespace {

using namespace std::chrono_literals;

/// An exchange holds the host until its messages have arrived. That cannot deadlock: all ranks
/// enqueue in the plan's order, so the queue waits only for work that comes before this exchange.
class MessengerNetwork final : public MessageNetwork {
 public:
  MessengerNetwork(std::unique_ptr<Messenger> messenger, device::Context& context, Peers peers)
      : messenger_(std::move(messenger)),
        name_(messenger_->name()),
        context_(context),
        peers_(std::move(peers)) {}

  std::string name() const override { return name_; }
  int processors() const override { return 0; }
  void abandon() override {}

  void trim() override {
    buffer_.reset();
    buffer_bytes_ = 0;
  }

  void exchange(const std::vector<Message>& sends, const std::vector<Message>& receives,
                std::uint64_t /*serial*/, device::Queue& queue) override {
    if (context_.is_synchronous()) {
      await_sound_rows(queue);
      carry(sends, receives);
      return;
    }
    reserve(bytes_of(sends) + bytes_of(receives), queue);
    const std::vector<Message> outgoing = in_buffer(sends, 0);
    const std::vector<Message> incoming = in_buffer(receives, bytes_of(sends));
    copy(outgoing, sends, queue);
    await_sound_rows(queue);
    carry(outgoing, incoming);
    copy(receives, incoming, queue);
  }

 private:
  static std::size_t bytes_of(const std::vector<Message>& messages) {
    std::size_t bytes = 0;
    for (const Message& message : messages) {
      bytes += message.bytes;
    }
    return bytes;
  }

  static void copy(const std::vector<Message>& to, const std::vector<Message>& from,
                   device::Queue& queue) {
    // One by one, since any number of them may be small.
    for (std::size_t index = 0; index < to.size(); ++index) {
      const device::ByteCopy one = {to[index].data.get(), from[index].data.get(), to[index].bytes};
      queue.copy({&one, 1});
    }
  }

  void reserve(std::size_t bytes, device::Queue& queue) {
    if (bytes > buffer_bytes_) {
      await_sound_rows(queue);
      trim();
      buffer_ = make_host_transport(context_)->allocate(bytes).memory;
      buffer_bytes_ = bytes;
    }
  }

  std::vector<Message> in_buffer(std::vector<Message> messages, std::size_t offset_bytes) const {
    for (Message& message : messages) {
      message.data = {buffer_, buffer_.get() + offset_bytes};
      offset_bytes += message.bytes;
    }
    return messages;
  }

  /// Waits until the queue is idle. Throws once the node is released, so it sends no wrong rows.
  void await_sound_rows(device::Queue& queue) const {
    peers_.await(
        [&] {
          return context_.has_finished(queue) && std::atomic_ref(*peers_.released).load() == 0;
        },
        std::span(&peers_.rank, 1), "have its rows ready for the network");
  }

  void carry(const std::vector<Message>& sends, const std::vector<Message>& receives) {
    std::set<int> partners;
    for (const auto* messages : {&sends, &receives}) {
      for (const Message& message : *messages) {
        partners.insert(message.peer);
      }
    }
    const std::vector ranks(partners.begin(), partners.end());
    const auto attempt = [&](const auto& step) {
      try {
        return step();
      } catch (const GroupError& error) {
        peers_.await_cause(ranks);
        fail<GroupError>("rank {} could not exchange messages with rank {} over {}: {}",
                         peers_.rank, fmt::join(ranks, ", "), name_, error.what());
      }
    };
    attempt([&] { messenger_->start(sends, receives); });
    peers_.await([&] { return attempt([&] { return messenger_->wait(20ms); }); }, ranks,
                 Peers::kExchanging);
  }

  std::unique_ptr<Messenger> messenger_;
  std::string name_;
  device::Context& context_;
  Peers peers_;
  device::Memory buffer_;  ///< Pinned. A device's messages pass through it.
  std::size_t buffer_bytes_ = 0;
};

}  // namespace

std::unique_ptr<MessageNetwork> open_messenger(const Bootstrap& bootstrap, device::Context& context,
                                               const Peers& peers) {
  if (!bootstrap.connect) {
    fail("the bootstrap has no connect; expected one for CPU ranks on several nodes");
  }
  // Nobody enters the caller's collective unless all can.
  peers.broadcast({});
  return std::make_unique<MessengerNetwork>(bootstrap.connect(), context, peers);
}

}  // namespace seqweave::transport
