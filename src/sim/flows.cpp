#include "sim/flows.hpp"

#include <algorithm>
#include <limits>

namespace seqweave::sim {

Flows::Flows(const Links& links) : links_(links), users_(links.count()), bytes_(links.count()) {}

void Flows::start(const Path& path, double bytes, Waiters waiters) {
  if (unused_.empty()) {
    unused_.push_back(static_cast<int>(flows_.size()));
    flows_.emplace_back();
  }
  const int index = unused_.back();
  unused_.pop_back();
  flows_[index] = {.path = path, .waiters = waiters, .bytes_left = bytes};
  mark_stale(index);
  for (const int link : path.links()) {
    users_[link].push_back(index);
    bytes_[link] += bytes;
    touch(link);
  }
}

std::optional<Flows::Waiters> Flows::take_ended(double now) {
  if (ends_.empty() || ends_.begin()->first > now) {
    return std::nullopt;
  }
  const int index = ends_.begin()->second;
  ends_.erase(ends_.begin());
  for (const int link : flows_[index].path.links()) {
    std::vector<int>& users = users_[link];
    *std::ranges::find(users, index) = users.back();
    users.pop_back();
    touch(link);
  }
  unused_.push_back(index);
  return flows_[index].waiters;
}

void Flows::touch(int link) {
  touched_links_.insert(link);
  if (links_.opposite(link) >= 0) {
    touched_links_.insert(links_.opposite(link));
  }
}

void Flows::mark_stale(int index) {
  if (!flows_[index].stale) {
    flows_[index].stale = true;
    stale_flows_.push_back(index);
  }
}

double Flows::share(const Path& path) const {
  double rate = path.most_bytes_per_second;
  for (const int link : path.links()) {
    const int opposite = links_.opposite(link);
    const double whole = links_.bytes_per_second(link, opposite >= 0 && !users_[opposite].empty());
    rate = std::min(rate, whole / static_cast<double>(users_[link].size()));
  }
  return rate;
}

double Flows::settle(double now) {
  for (const int link : touched_links_) {
    std::ranges::for_each(users_[link], [&](int index) { mark_stale(index); });
  }
  touched_links_.clear();
  for (const int index : stale_flows_) {
    Flow& flow = flows_[index];
    flow.stale = false;
    const double rate = share(flow.path);
    if (rate == flow.bytes_per_second) {
      continue;
    }
    ends_.erase({flow.end, index});
    flow.bytes_left = std::max(0.0, flow.bytes_left - (now - flow.since) * flow.bytes_per_second);
    flow.since = now;
    flow.bytes_per_second = rate;
    flow.end = now + flow.bytes_left / rate;
    ends_.emplace(flow.end, index);
  }
  stale_flows_.clear();
  return ends_.empty() ? std::numeric_limits<double>::infinity() : ends_.begin()->first;
}

}  // namespace seqweave::sim
