#include "plan/usage.hpp"

#include <limits>

namespace seqweave::plan {
namespace {

void add_once(std::vector<User>& users, User user) {
  if (user.operation >= 0 && (users.empty() || users.back().operation != user.operation)) {
    users.push_back(user);
  }
}

}  // namespace

bool Frontier::advance(User user) {
  const auto known = std::ranges::lower_bound(users_, user.lane, {}, &User::lane);
  if (known == users_.end() || known->lane != user.lane) {
    users_.insert(known, user);
    return true;
  }
  const bool is_later = user.operation > known->operation;
  known->operation = std::max(known->operation, user.operation);
  return is_later;
}

void Usage::read(ByteRange bytes, User user, std::vector<User>& earlier) {
  for (Position position = cut(bytes.begin);; position = after(position)) {
    const bool is_last = trim(position, bytes.end);
    Segment& segment = pages_[position.page].segments[position.index];
    add_once(earlier, segment.writer);
    Reader reader = {user, segment.last_reader};
    // A lane runs in order, so its new read stands for its last.
    if (reader.previous >= 0 && readers_[reader.previous].user.lane == user.lane) {
      reader.previous = readers_[reader.previous].previous;
    }
    if (readers_.empty() || readers_.back().user.operation != user.operation ||
        readers_.back().previous != reader.previous) {
      readers_.push_back(reader);
    }
    segment.last_reader = static_cast<std::int32_t>(readers_.size()) - 1;
    if (is_last) {
      return;
    }
  }
}

void Usage::write(ByteRange bytes, User user, std::vector<User>& earlier) {
  const Position first = cut(bytes.begin);
  Position last = first;
  for (;; last = after(last)) {
    const Segment& segment = pages_[last.page].segments[last.index];
    // Each reader already waited for the writer.
    if (segment.last_reader < 0) {
      add_once(earlier, segment.writer);
    }
    for (auto link = segment.last_reader; link >= 0; link = readers_[link].previous) {
      add_once(earlier, readers_[link].user);
    }
    if (trim(last, bytes.end)) {
      break;
    }
  }

  // The first segment takes the place of all.
  std::vector<Segment>& head = pages_[first.page].segments;
  head[first.index] = {bytes.begin, user, -1};
  if (last.page == first.page) {
    head.erase(head.begin() + first.index + 1, head.begin() + last.index + 1);
    return;
  }
  head.erase(head.begin() + first.index + 1, head.end());
  Page& tail = pages_[last.page];
  tail.segments.erase(tail.segments.begin(), tail.segments.begin() + last.index + 1);
  tail.begin = bytes.end;
  pages_.erase(pages_.begin() + first.page + 1,
               pages_.begin() + last.page + (tail.segments.empty() ? 1 : 0));
}

Usage::Position Usage::cut(std::int64_t byte) {
  constexpr std::ptrdiff_t kMostSegments = 32;
  auto page = pages_.begin() + last_page_;
  if (byte < page->begin || (page + 1 != pages_.end() && byte >= page[1].begin)) {
    page = std::ranges::upper_bound(pages_, byte, {}, &Page::begin) - 1;
  }
  if (std::ssize(page->segments) >= kMostSegments) {
    const auto middle = page->segments.begin() + kMostSegments / 2;
    Page upper = {middle->begin, {middle, page->segments.end()}};
    page->segments.erase(middle, page->segments.end());
    page = pages_.insert(page + 1, std::move(upper));
    page -= byte < page->begin ? 1 : 0;
  }
  last_page_ = page - pages_.begin();
  // Memory streams in for a scan, where each step of a bisection would wait for it.
  std::vector<Segment>& segments = page->segments;
  auto holder = std::ranges::find_if(segments, [&](auto& next) { return next.begin > byte; }) - 1;
  if (holder->begin != byte) {
    holder = segments.insert(holder + 1, {byte, holder->writer, holder->last_reader});
  }
  return {page - pages_.begin(), holder - segments.begin()};
}

bool Usage::trim(Position position, std::int64_t end) {
  std::vector<Segment>& segments = pages_[position.page].segments;
  const auto segment = segments.begin() + position.index;
  std::int64_t next = std::numeric_limits<std::int64_t>::max();
  if (segment + 1 != segments.end()) {
    next = segment[1].begin;
  } else if (position.page + 1 < std::ssize(pages_)) {
    next = pages_[position.page + 1].begin;
  }
  if (next > end) {
    segments.insert(segment + 1, {end, segment->writer, segment->last_reader});
  }
  return next >= end;
}

Usage::Position Usage::after(Position position) const {
  return position.index + 1 < std::ssize(pages_[position.page].segments)
             ? Position{position.page, position.index + 1}
             : Position{position.page + 1, 0};
}

}  // namespace seqweave::plan
