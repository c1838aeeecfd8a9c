#include "runtime/board.hpp"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <fstream>
#include <optional>
#include <thread>

#include "base/fail.hpp"

namespace seqweave::runtime {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr int kCarriers = 2;
/// How long the cause of a failure may take to show after its effect.
constexpr std::chrono::duration<double> kMoment = 500ms;

std::uint64_t load(std::uint64_t& word) {
  return std::atomic_ref(word).load(std::memory_order_acquire);
}

void store(std::uint64_t& word, std::uint64_t value) {
  std::atomic_ref(word).store(value, std::memory_order_release);
}

/// Its letter in /proc, or '?' if this process has no file descriptor left to read that. One that
/// is gone counts as a zombie.
char state_of(int process) {
  std::ifstream file(fmt::format("/proc/{}/stat", process));
  std::string status;
  std::getline(file, status, '\0');
  if (const std::size_t name_end = status.rfind(") "); name_end != std::string::npos) {
    return status[name_end + 2];
  }
  return kill(process, 0) != 0 && errno == ESRCH ? 'Z' : '?';
}

}  // namespace

/// On a cache line of its own, since devices and other cores poll it.
struct alignas(128) Board::Word {
  std::uint64_t value;
};

struct Board::Header {
  Word failure_claimed;
  Word failure_written;
  Word released;
  std::array<char, 1024> failure;
};

struct Board::Seat {
  std::array<Word, kCounters> reached;
  std::array<Word, kCounters> enqueued;
  Word posted;
  Word claims;
  Word closed;
  Word router_awake;  ///< When it last was, by the clock; 0 if the rank has none.
  Word router_openings;
  Word gone;  ///< Of a far rank: its connection has ended.
  /// A rank is at most one exchange ahead of the slowest reader, so two boxes are enough.
  std::array<std::array<std::byte, kMailBytes>, 2> mail;
  std::array<std::size_t, 2> mail_bytes;
};

std::size_t Board::bytes(int ranks) {
  return sizeof(Header) + ranks * (sizeof(Seat) + ranks * sizeof(Carried) * kCarriers);
}

Board::Board(device::Memory memory, int rank, std::vector<int> processes, Patience patience)
    : memory_(std::move(memory)),
      rank_(rank),
      processes_(std::move(processes)),
      patience_(std::move(patience)) {}

Board::Header& Board::header() const { return *reinterpret_cast<Header*>(memory_.get()); }

Board::Seat& Board::seat(int rank) const {
  return reinterpret_cast<Seat*>(memory_.get() + sizeof(Header))[rank];
}

void Board::post(int rank, std::span<const std::byte> mail) {
  Seat& sender = seat(rank);
  const std::uint64_t number = load(sender.posted.value) + 1;
  std::ranges::copy(mail, sender.mail[number % 2].begin());
  sender.mail_bytes[number % 2] = mail.size();
  store(sender.posted.value, number);
}

void Board::exchange(std::span<const std::byte> mine, std::span<std::byte> all,
                     std::string_view purpose) {
  post(rank_, mine);
  forward(Notice::Kind::Mail, mine);
  const std::uint64_t number = load(seat(rank_).posted.value);
  // A near rank relays far mail, so it is needed until all of that is here.
  const IsLost is_lost = [this, number](int rank) {
    return (has_closed(rank) || has_died(rank)) &&
           (is_near(rank) || load(seat(rank).posted.value) < number);
  };
  // Near ranks come first: one that has stopped also holds up the far mail that it relays.
  for (const bool near : {true, false}) {
    for (int rank = 0; rank < size(); ++rank) {
      if (is_near(rank) != near) {
        continue;
      }
      await(rank, seat(rank).posted.value, number, purpose, is_lost);
      if (seat(rank).mail_bytes[number % 2] != mine.size()) {
        fail<GroupError>("rank {} expected rank {} to {}, but it is in another collective call",
                         rank_, rank, purpose);
      }
      std::copy_n(seat(rank).mail[number % 2].begin(), mine.size(),
                  all.subspan(rank * mine.size()).begin());
    }
  }
}

template <class Finished>
void Board::poll(const Finished& finished, std::span<const int> ranks, bool may_close,
                 std::string_view purpose, const IsLost& is_lost) const {
  const Clock::time_point start = Clock::now();
  Clock::time_point next_check = start + 50ms;
  while (true) {
    const Clock::time_point now = Clock::now();
    const bool slow_checks = now >= next_check;
    // Read these first: a rank may well do its part and then fail or leave.
    const auto awaited = std::ranges::find_if(ranks, [&](int rank) {
      return has_closed(rank) ? !may_close : slow_checks && has_died(rank);
    });
    std::optional<int> left = awaited != ranks.end() ? std::optional(*awaited) : std::nullopt;
    for (int rank = 0; slow_checks && is_lost && !left && rank < size(); ++rank) {
      left = is_lost(rank) ? std::optional(rank) : std::nullopt;
    }
    const bool failed = has_failed();
    if (finished()) {
      return;
    }
    if (failed) {
      throw_if_failed();
    }
    if (left) {
      fail<GroupError>("rank {} {} while rank {} was waiting for it to {}", *left,
                       has_closed(*left) ? "closed the group" : "died", rank_, purpose);
    }
    if (now - start > patience_.timeout) {
      fail<GroupError>("rank {} timed out after {:g} s waiting for rank {} to {}{}", rank_,
                       patience_.timeout.count(), fmt::join(ranks, " or "), purpose,
                       blame_stopped());
    }
    if (slow_checks) {
      next_check = now + 50ms;
      if (patience_.on_wait) {
        patience_.on_wait();
      }
    }
    // Ranks in step answer within microseconds; after that the core is better given away.
    if (now - start < 1ms) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(50us);
    }
  }
}

void Board::await(int rank, std::uint64_t& word, std::uint64_t value, std::string_view purpose,
                  const IsLost& is_lost) const {
  if (load(word) < value) {
    poll([&] { return load(word) >= value; }, std::span(&rank, 1), false, purpose, is_lost);
  }
}

void Board::await_task(const std::function<bool()>& finished, std::span<const int> ranks,
                       std::string_view purpose) const {
  const bool needs_far_ranks = !std::ranges::all_of(ranks, [&](int rank) { return is_near(rank); });
  // Far ranks give up if a near one dies in this call, but their word of that may go through it.
  poll(finished, ranks, true, purpose, [&](int rank) {
    return needs_far_ranks && is_near(rank) && has_died(rank) && !has_closed(rank) &&
           reached(rank, kCallCounter) <= enqueued(rank_, kCallCounter);
  });
}

void Board::await_cause(int rank, std::string_view purpose) const {
  const auto deadline = Clock::now() + std::min(kMoment, timeout() / 2);
  poll([&] { return Clock::now() > deadline; }, std::span(&rank, 1), false, purpose);
}

std::uint64_t* Board::flag(int rank, int counter) const {
  return &seat(rank).reached[counter].value;
}

std::uint64_t Board::reached(int rank, int counter) const { return load(*flag(rank, counter)); }

void Board::mark_enqueued(int counter, std::uint64_t value) {
  store(seat(rank_).enqueued[counter].value, value);
}

std::uint64_t Board::enqueued(int rank, int counter) const {
  return load(seat(rank).enqueued[counter].value);
}

void Board::await_enqueued(const Signal& signal) const {
  constexpr std::array<std::string_view, kCounters> kPurposes = {
      "attend its part of the call", "send its part of the call", "receive its part of the call",
      "do its part on the network", "finish the previous call"};
  await(signal.rank, seat(signal.rank).enqueued[signal.counter].value, signal.value,
        kPurposes[signal.counter]);
}

void Board::await_reached(const Signal& signal, std::string_view purpose) const {
  await(signal.rank, *flag(signal.rank, signal.counter), signal.value, purpose);
}

std::span<Carried> Board::carried(int rank, Carrier carrier) const {
  const std::size_t ranks = processes_.size();
  const std::size_t table = rank * kCarriers + static_cast<int>(carrier);
  return {reinterpret_cast<Carried*>(&seat(0) + ranks) + table * ranks, ranks};
}

void Board::mark_router_awake() {
  store(seat(rank_).router_awake.value, Clock::now().time_since_epoch().count());
}

void Board::mark_router_opened() {
  store(seat(rank_).router_openings.value, router_openings() + 1);
}

std::uint64_t Board::router_openings() const { return load(seat(rank_).router_openings.value); }

std::string Board::blame_stopped() const { return blame_processes() + blame_routers(); }

std::string Board::blame_processes() const {
  for (int rank = 0; rank < size(); ++rank) {
    if (is_near(rank) && !has_closed(rank) && state_of(processes_[rank]) == 'T') {
      return fmt::format("; the process of rank {} is stopped", rank);
    }
  }
  return {};
}

std::string Board::blame_routers() const {
  for (int rank = 0; rank < size(); ++rank) {
    const Clock::duration awake(load(seat(rank).router_awake.value));
    if (awake.count() != 0 && !has_closed(rank) &&
        Clock::now() - Clock::time_point(awake) > timeout() / 2) {
      return fmt::format("; the router process of rank {} stands still", rank);
    }
  }
  return {};
}

void Board::write_failure(std::string_view message) const {
  Header& shared = header();
  if (std::atomic_ref(shared.failure_claimed.value).exchange(1) == 0) {
    std::ranges::copy(message.substr(0, shared.failure.size() - 1), shared.failure.begin());
    store(shared.failure_written.value, 1);
  }
}

void Board::report_failure(std::string_view message) noexcept {
  write_failure(message);
  forward_failure();
}

void Board::report_raised(std::string_view reason) {
  // Alone, a rank leaves nobody half-way through a call.
  if (size() > 1) {
    report_failure(fmt::format("rank {} raised: {}", rank_, reason));
  }
}

void Board::report_exception() {
  try {
    throw;
  } catch (const GroupError& error) {
    report_failure(error.what());
  } catch (const std::exception& error) {
    report_raised(error.what());
  } catch (...) {
    report_raised("an exception of unknown type");
  }
}

bool Board::await_failure() const {
  const auto deadline = Clock::now() + kMoment;
  while (load(header().failure_written.value) == 0) {
    if (Clock::now() > deadline) {
      return false;
    }
    std::this_thread::sleep_for(100us);
  }
  return true;
}

void Board::forward_failure() const {
  // A neighbour may be half-way through writing it.
  if (load(header().failure_claimed.value) != 0 && await_failure()) {
    const std::string_view message = header().failure.data();
    forward(Notice::Kind::Failure, std::as_bytes(std::span(message)));
  }
}

bool Board::has_failed() const {
  return load(header().failure_written.value) != 0 || is_released();
}

void Board::throw_if_failed() const {
  if (!has_failed()) {
    return;
  }
  // Rows can overtake the report of the failure, which says more.
  await_failure();
  const std::string unexplained = fmt::format(
      "the node of rank {} got rows from a node that had given up a call, and has not heard why",
      rank_);
  write_failure(unexplained);
  const bool written = load(header().failure_written.value) != 0;
  const std::string_view cause = written ? header().failure.data() : unexplained.c_str();
  // A rank of another node may have given up first, and could not see this.
  const std::string stopped = blame_processes();
  fail<GroupError>("the group has failed and takes no more calls: {}{}", cause,
                   cause.find(stopped) == std::string_view::npos ? stopped : "");
}

void Board::mark_released() noexcept {
  store(header().released.value, 1);
  forward_failure();
  forward(Notice::Kind::Released);
}

void Board::release_waits() {
  constexpr std::uint64_t kBeyondAnyCall = std::uint64_t{1} << 62U;
  for (int rank = 0; rank < size(); ++rank) {
    for (int counter = 0; counter < kCounters && rank != rank_; ++counter) {
      store(*flag(rank, counter), kBeyondAnyCall);
    }
  }
  for (const plan::Lane lane : {plan::Lane::Send, plan::Lane::Receive}) {
    store(*flag(rank_, static_cast<int>(lane)), kBeyondAnyCall);
  }
}

std::uint64_t* Board::released() const { return &header().released.value; }

bool Board::is_released() const { return load(header().released.value) != 0; }

void Board::mark_closed() {
  store(seat(rank_).closed.value, 1);
  forward_progress();
  forward(Notice::Kind::Closed);
}

bool Board::claim_seat() {
  std::uint64_t expected = claims_;
  const bool is_own =
      std::atomic_ref(seat(rank_).claims.value).compare_exchange_strong(expected, claims_ + 1);
  claims_ += is_own ? 1 : 0;
  return is_own;
}

bool Board::has_closed(int rank) const { return load(seat(rank).closed.value) != 0; }

bool Board::has_died(int rank) const {
  if (!is_near(rank)) {
    return load(seat(rank).gone.value) != 0 && !has_closed(rank);
  }
  // A process that nobody has reaped yet still takes signals, so its state is read instead.
  return processes_[rank] != getpid() && state_of(processes_[rank]) == 'Z';
}

void Board::forward(Notice::Kind kind, std::span<const std::byte> payload) const {
  if (courier_) {
    Notice notice{kind, 0, {}};
    notice.bytes = std::min(payload.size(), notice.payload.size());
    std::copy_n(payload.begin(), notice.bytes, notice.payload.begin());
    courier_(notice);
  }
}

void Board::forward_progress() const {
  std::array<std::uint64_t, kCounters> values{};
  for (int counter = 0; counter < kCounters; ++counter) {
    values[counter] = reached(rank_, counter);
  }
  forward(Notice::Kind::Progress, std::as_bytes(std::span(values)));
}

void Board::deliver(int rank, const Notice& notice) {
  const auto payload = std::span(notice.payload).first(notice.bytes);
  switch (notice.kind) {
    case Notice::Kind::Mail:
      post(rank, payload.first(std::min(payload.size(), kMailBytes)));
      break;
    case Notice::Kind::Progress:
      for (int counter = 0; counter < kCounters; ++counter) {
        std::uint64_t value = 0;
        std::memcpy(&value, &notice.payload[counter * sizeof(value)], sizeof(value));
        store(*flag(rank, counter), value);
      }
      break;
    case Notice::Kind::Failure:
      write_failure({reinterpret_cast<const char*>(payload.data()), payload.size()});
      break;
    case Notice::Kind::Released:
      store(header().released.value, 1);
      break;
    case Notice::Kind::Closed:
      store(seat(rank).closed.value, 1);
      break;
  }
}

void Board::mark_gone(int rank) { store(seat(rank).gone.value, 1); }

}  // namespace seqweave::runtime
