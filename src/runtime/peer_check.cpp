#include "runtime/peer_check.hpp"

#include <algorithm>
#include <numeric>

#include "base/fail.hpp"
#include "base/log.hpp"

namespace seqweave::runtime {
namespace {

constexpr std::size_t kWords = std::size_t{1} << 20U;
constexpr std::size_t kBytes = kWords * sizeof(std::uint32_t);

struct Verdict {
  bool received_wrong = false;
  double seconds = 0;  ///< Of the rank's own peer copy.
  double staging_seconds = 0;
};

/// The best of a few.
double time_copy(device::Queue& queue, std::byte* to, const std::byte* from) {
  const device::ByteCopy copy = {to, from, kBytes};
  auto best = std::chrono::duration<double>::max();
  for (int attempt = 0; attempt < 4; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    queue.copy(std::span(&copy, 1));
    queue.synchronize();
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count();
}

std::uint32_t first_word(int sender) { return (sender + 1) * kWords; }

/// Within its board, each rank writes to the one that is `shift` places on. -1 if there is none.
std::vector<int> targets(const Fabric& fabric, std::size_t shift) {
  std::vector<int> found(fabric.ranks, -1);
  for (int rank = 0; rank < fabric.ranks; ++rank) {
    std::vector<int> neighbours;
    for (int step = 0; step < fabric.ranks && neighbours.size() <= shift; ++step) {
      if (const int peer = (rank + step) % fabric.ranks; !is_network(fabric.route(rank, peer))) {
        neighbours.push_back(peer);
      }
    }
    found[rank] = neighbours.size() > shift ? neighbours.back() : -1;
  }
  return found;
}

/// Empty if the route is good.
std::string find_fault(const Verdict& sender, const Verdict& receiver, bool judges_speed) {
  if (receiver.received_wrong) {
    return "deliver wrong data";
  }
  // Staging overlaps its two copies, so a peer copy has lost once it takes as long as both do.
  if (judges_speed && sender.seconds > sender.staging_seconds) {
    return fmt::format("are slower than staging ({:.1f} GB/s)", kBytes / sender.seconds / 1e9);
  }
  return {};
}

}  // namespace

void check_peer_copies(Board& board, Fabric& fabric, device::Context& context,
                       transport::Transport& direct, device::Queue& peer_queue, bool may_stage) {
  if (!fabric.has(Route::Direct)) {
    return;
  }
  const int self = board.rank();
  const auto queue = context.make_queue();
  const device::Memory host = transport::make_host_transport(context)->allocate(kBytes).memory;
  const std::span words(reinterpret_cast<std::uint32_t*>(host.get()), kWords);
  const device::Memory outbox = context.allocate(kBytes);
  const transport::SharedBuffer inbox = direct.allocate(kBytes);
  const auto handles = board.all_gather(inbox.handle, "start checking peer copies");
  std::iota(words.begin(), words.end(), first_word(self));
  const double staging_seconds =
      time_copy(*queue, outbox.get(), host.get()) + time_copy(*queue, host.get(), outbox.get());

  for (std::size_t shift = 1;; ++shift) {
    const std::vector<int> target = targets(fabric, shift);
    if (std::ranges::max(target) < 0) {
      return;
    }
    const auto is_direct = [&](int sender) {
      return target[sender] >= 0 && fabric.route(sender, target[sender]) == Route::Direct;
    };
    Verdict verdict{.staging_seconds = staging_seconds};
    if (is_direct(self)) {
      verdict.seconds =
          time_copy(peer_queue, direct.open(handles[target[self]]).get(), outbox.get());
    }
    board.barrier("check peer copies");
    if (const int sender = std::ranges::find(target, self) - target.begin();
        sender < fabric.ranks && is_direct(sender)) {
      time_copy(*queue, host.get(), inbox.memory.get());
      std::uint32_t expected = first_word(sender);
      verdict.received_wrong =
          std::ranges::any_of(words, [&](auto word) { return word != expected++; });
    }
    const std::vector<Verdict> verdicts = board.all_gather(verdict, "judge peer copies");
    for (int sender = 0; sender < fabric.ranks; ++sender) {
      const std::string fault =
          is_direct(sender) ? find_fault(verdicts[sender], verdicts[target[sender]], may_stage)
                            : "";
      if (fault.empty()) {
        continue;
      }
      const auto finding =
          fmt::format("peer copies from rank {} to rank {} {}", sender, target[sender], fault);
      if (!may_stage) {
        fail<DeviceError>("transport is 'ipc', but {}; expected auto or staged here", finding);
      }
      fabric.routes[sender * fabric.ranks + target[sender]] = Route::Staged;
      if (sender == self) {
        notify(self, finding + ", so they go through host memory");
      }
    }
  }
}

}  // namespace seqweave::runtime
