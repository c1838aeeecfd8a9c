#include "planner/balancer.hpp"

#include <limits>
#include <set>

namespace seqweave::planner {
namespace {

const Ranks& job(const std::map<int, Ranks>& jobs, int patch) {
  static const Ranks none;
  const auto found = jobs.find(patch);
  return found == jobs.end() ? none : found->second;
}

Ranks with(const Ranks& job, const Share& share) {
  Ranks owners(job.size() + share.owners.size());
  std::ranges::merge(job, share.owners, owners.begin());
  return owners;
}

Ranks without(const Ranks& job, const Share& share) {
  Ranks owners(job.size());
  owners.erase(std::ranges::set_difference(job, share.owners, owners.begin()).out, owners.end());
  return owners;
}

}  // namespace

Balancer::Balancer(const Problem& problem, const Nodes& nodes, const Work& work, Traffic& traffic)
    : problem_(problem),
      nodes_(nodes),
      work_(work),
      traffic_(traffic),
      jobs_(problem.ranks()),
      node_jobs_(nodes.count()),
      loads_(problem.ranks()),
      node_loads_(nodes.count()),
      offers_(problem.ranks()),
      extra_prices_(work.size()),
      mean_load_(planner::mean_load(work, problem.ranks())) {}

std::int64_t Balancer::work(const Share& share) const {
  std::int64_t total = 0;
  for (const int owner : share.owners) {
    total += work_[share.patch][owner];
  }
  return total;
}

void Balancer::give(int worker, const Share& share) {
  for (Jobs* jobs : {&jobs_[worker], &node_jobs_[nodes_.of(worker)]}) {
    (*jobs)[share.patch] = with(job(*jobs, share.patch), share);
  }
  loads_[worker] += work(share);
  node_loads_[nodes_.of(worker)] += work(share);
  forget(worker, share.patch);
}

void Balancer::take(int worker, const Share& share) {
  for (Jobs* jobs : {&jobs_[worker], &node_jobs_[nodes_.of(worker)]}) {
    (*jobs)[share.patch] = without(job(*jobs, share.patch), share);
  }
  loads_[worker] -= work(share);
  node_loads_[nodes_.of(worker)] -= work(share);
  forget(worker, share.patch);
}

void Balancer::forget(int worker, int patch) {
  offers_[worker].clear();
  extra_prices_[patch].clear();
}

void Balancer::level(double limit, bool may_cost_bytes) {
  // About 0.1 s for free moves and 0.5 s for those that balance needs.
  effort_ = may_cost_bytes ? 100'000'000 : 20'000'000;
  cap_ = static_cast<std::int64_t>(limit * mean_load_);
  for (bool moved = true; moved;) {
    moved = false;
    for (int rank = 0; rank < problem_.ranks() && effort_ > 0; ++rank) {
      if (const auto move = loads_[rank] > cap_ ? best_move(rank, may_cost_bytes) : std::nullopt) {
        take(move->from, move->out);
        take(move->to, move->back);
        give(move->to, move->out);
        give(move->from, move->back);
        moved = true;
      }
    }
  }
}

Assignment Balancer::assignment() const {
  Assignment result(work_.size(), std::vector<int>(problem_.ranks()));
  for (int worker = 0; worker < problem_.ranks(); ++worker) {
    for (const auto& [patch, owners] : jobs_[worker]) {
      for (const int owner : owners) {
        result[patch][owner] = worker;
      }
    }
  }
  return result;
}

/// What handing one of a worker's offers on adds to the price of the traffic.
std::int64_t Balancer::extra_price(int from, int to, const Share& share) {
  const int patch = share.patch;
  const Handover handover = {from, to, share.owners.empty() ? 0 : share.owners.front(),
                             static_cast<int>(share.owners.size())};
  const auto [entry, added] = extra_prices_[patch].try_emplace(handover);
  const auto add = [&](std::int64_t weight, auto rows, const auto& jobs, int giver, int taker) {
    const Ranks& givers = job(jobs[giver], patch);
    const Ranks& takers = job(jobs[taker], patch);
    effort_ -= 200 + 20 * (std::ssize(givers) + std::ssize(takers));
    if (added) {
      entry->second += weight * ((traffic_.*rows)(patch, giver, without(givers, share)) +
                                 (traffic_.*rows)(patch, taker, with(takers, share)) -
                                 (traffic_.*rows)(patch, giver, givers) -
                                 (traffic_.*rows)(patch, taker, takers));
    }
  };
  add(1, &Traffic::worker_price, jobs_, from, to);
  if (nodes_.of(from) != nodes_.of(to)) {
    add(Traffic::kNetworkPrice, &Traffic::network_rows, node_jobs_, nodes_.of(from), nodes_.of(to));
  }
  return entry->second;
}

/// A worker's jobs, whole and by their first and last owners, and an empty share for a move that
/// goes only one way. Patches that look alike are offered once.
const std::vector<Share>& Balancer::offers(int worker) {
  std::vector<Share>& found = offers_[worker];
  if (!found.empty()) {
    return found;
  }
  std::set<std::pair<int, Ranks>> seen;
  for (const auto& [patch, owners] : jobs_[worker]) {
    if (owners.empty() || !seen.emplace(traffic_.patches()[patch].kind, owners).second) {
      continue;
    }
    found.push_back({patch, owners});
    for (std::ptrdiff_t count = 1; count < std::ssize(owners); count += 1 + count / 4) {
      found.push_back({patch, {owners.begin(), owners.begin() + count}});
      found.push_back({patch, {owners.end() - count, owners.end()}});
    }
  }
  found.emplace_back();
  return found;
}

/// The lightest few ranks of its own node, and of the others.
Ranks Balancer::receivers(int from) const {
  Ranks ranks = nodes_.order();
  std::ranges::stable_sort(ranks, {}, [&](int rank) { return loads_[rank]; });
  int near = 8;
  int far = 4;
  std::erase_if(ranks, [&](int rank) {
    return loads_[rank] >= loads_[from] || --(nodes_.of(rank) == nodes_.of(from) ? near : far) < 0;
  });
  return ranks;
}

/// The move with the lowest price for the excess that it removes.
std::optional<Balancer::Move> Balancer::best_move(int from, bool may_cost_bytes) {
  // Squares let a large excess be spread over ranks that then pass it on.
  const auto excess = [&](std::int64_t load) {
    const auto over = static_cast<double>(std::max<std::int64_t>(load - cap_, 0));
    return over * over;
  };
  std::optional<Move> best;
  double best_rate = std::numeric_limits<double>::max();
  const std::vector<Share>& outs = offers(from);
  for (const int to : receivers(from)) {
    const std::vector<Share>& backs = offers(to);
    std::vector<std::int64_t> back_work(backs.size());
    std::ranges::transform(backs, back_work.begin(), [&](const Share& back) { return work(back); });
    std::vector<std::optional<std::int64_t>> back_prices(backs.size());
    // Shards differ a little in size, so even a change of worker within a group costs some.
    const std::int64_t free_price = problem_.shard(to).rows / 16;
    effort_ -= std::ssize(outs) * std::ssize(backs);
    for (const Share& out : outs) {
      const std::int64_t out_work = work(out);
      std::optional<std::int64_t> out_price;
      for (std::size_t index = 0; index < backs.size(); ++index) {
        const Share& back = backs[index];
        const std::int64_t shift = out_work - back_work[index];
        const double gain = excess(loads_[from]) + excess(loads_[to]) -
                            excess(loads_[from] - shift) - excess(loads_[to] + shift);
        if (gain <= 0 || shift <= 0 || shift >= loads_[from] - loads_[to] ||
            (back.patch == out.patch && !back.owners.empty())) {
          continue;
        }
        out_price = out_price ? *out_price : extra_price(from, to, out);
        back_prices[index] = back_prices[index] ? *back_prices[index] : extra_price(to, from, back);
        const auto price = std::max<std::int64_t>(*out_price + *back_prices[index] - free_price, 0);
        const double rate = static_cast<double>(price + 1) / gain;
        if ((may_cost_bytes || price == 0) && rate < best_rate) {
          best = {from, to, out, back};
          best_rate = rate;
        }
      }
    }
  }
  return best;
}

}  // namespace seqweave::planner
