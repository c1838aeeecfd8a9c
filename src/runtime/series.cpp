#include "runtime/series.hpp"

#include <algorithm>
#include <iterator>
#include <tuple>

namespace seqweave::runtime {
namespace {

/// A series costs the host what three plain pieces do, and idles the link for 3 microseconds.
constexpr std::size_t kLeastCount = 8;
/// As many series of one size may interleave. It bounds the search on masks without structure.
constexpr std::ptrdiff_t kMostInterleaved = 16;

using Members = std::vector<const Transfer*>;

auto place_of(const Transfer* transfer) {
  return std::tuple(transfer->bytes, transfer->from, transfer->to);
}

/// The series that begins with those two, out of transfers sorted by their places.
Members follow(const Transfer* first, const Transfer* second,
               std::span<const Transfer* const> sorted, const auto& is_free) {
  const std::int64_t from_period = second->from - first->from;
  const std::int64_t to_period = second->to - first->to;
  if (second->bytes != first->bytes || second->from.rank() != first->from.rank() ||
      std::min(from_period, to_period) < first->bytes) {
    return {};
  }
  Members members = {first};
  while (true) {
    const std::tuple wanted(first->bytes, members.back()->from + from_period,
                            members.back()->to + to_period);
    const auto next = std::ranges::lower_bound(sorted, wanted, {}, place_of);
    if (next == sorted.end() || place_of(*next) != wanted || !is_free(*next)) {
      return members;
    }
    members.push_back(*next);
  }
}

}  // namespace

std::vector<Series> extract_series(std::vector<Transfer>& transfers) {
  Members sorted;
  for (const Transfer& transfer : transfers) {
    sorted.push_back(&transfer);
  }
  std::ranges::sort(sorted, {}, place_of);
  std::vector<bool> taken(transfers.size());
  const auto is_free = [&](const Transfer* one) { return !taken[one - transfers.data()]; };

  std::vector<Series> found;
  for (std::span rest(sorted); rest.size() >= kLeastCount; rest = rest.subspan(1)) {
    if (!is_free(rest.front())) {
      continue;
    }
    Members longest;
    for (const Transfer* second :
         rest.subspan(1, std::min(kMostInterleaved, std::ssize(rest) - 1))) {
      Members members = follow(rest.front(), second, rest, is_free);
      if (members.size() > longest.size()) {
        longest = std::move(members);
      }
    }
    if (longest.size() >= kLeastCount) {
      found.push_back({*longest[0], std::ssize(longest), longest[1]->from - longest[0]->from,
                       longest[1]->to - longest[0]->to});
      for (const Transfer* member : longest) {
        taken[member - transfers.data()] = true;
      }
    }
  }
  // A cached program keeps this list, spare capacity and all.
  std::vector<Transfer> left;
  left.reserve(std::count(taken.begin(), taken.end(), false));
  std::ranges::copy_if(transfers, std::back_inserter(left),
                       [&](const Transfer& one) { return is_free(&one); });
  transfers = std::move(left);
  return found;
}

}  // namespace seqweave::runtime
