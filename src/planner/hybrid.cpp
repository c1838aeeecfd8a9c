#include "planner/hybrid.hpp"

#include <array>
#include <iterator>
#include <tuple>

#include "planner/balancer.hpp"
#include "planner/mesh.hpp"

namespace seqweave::planner {
namespace {

// The busiest rank's work over the mean: what is worth bytes, and what is taken if it is free.
constexpr double kTolerated = 1.045;
constexpr double kWanted = 1.005;

/// Equal groups of every size that there is, and the nodes, which need not be equal.
std::vector<std::vector<Ranks>> groupings(const Nodes& nodes) {
  const int ranks = static_cast<int>(nodes.order().size());
  std::vector<std::vector<Ranks>> found;
  for (int size = 1; size <= ranks; ++size) {
    if (ranks % size == 0) {
      std::ranges::for_each(found.emplace_back(nodes.cut(size)), std::ranges::sort);
    }
  }
  std::vector<Ranks>& whole = found.emplace_back();
  for (int node = 0; node < nodes.count(); ++node) {
    whole.push_back(nodes.members(node));
  }
  return found;
}

/// Each plane, cut into the groups that cost it least.
std::vector<Share> cheapest_shares(const Problem& problem, const Nodes& nodes, Traffic& traffic) {
  const auto candidates = groupings(nodes);
  std::map<int, std::size_t> cheapest;  // By pattern.
  std::vector<Share> shares;
  for (int plane = 0; plane < problem.shape().planes(); ++plane) {
    const auto [entry, added] = cheapest.try_emplace(problem.pattern_index(plane));
    if (added) {
      std::vector<std::int64_t> prices;
      for (const std::vector<Ranks>& groups : candidates) {
        std::vector<int> workers(problem.ranks());
        for (const Ranks& group : groups) {
          std::ranges::for_each(group, [&](int owner) { workers[owner] = group.front(); });
        }
        prices.push_back(traffic.price(plane, workers));
      }
      entry->second = std::ranges::min_element(prices) - prices.begin();
    }
    for (const Ranks& group : candidates[entry->second]) {
      shares.push_back({plane, group});
    }
  }
  return shares;
}

/// Gives shares to workers, a whole share to one of its owners wherever one rank can take it.
class Dealer {
 public:
  Dealer(const Nodes& nodes, Balancer& balancer) : nodes_(nodes), balancer_(balancer) {}

  void deal(std::vector<Share> shares) {
    // Shares with no choice of worker go first, then the heaviest.
    std::ranges::stable_sort(shares, {}, [&](const Share& share) {
      return std::pair(share.owners.size() > 1, -balancer_.work(share));
    });
    for (Share& share : shares) {
      if (share.owners.size() > 1 && too_much(balancer_.work(share))) {
        spread(std::move(share));
      } else {
        balancer_.give(lightest(share.owners), share);
      }
    }
  }

 private:
  bool too_much(std::int64_t load) const {
    return static_cast<double>(load) > kTolerated * balancer_.mean_load();
  }

  double node_load(int rank) const {
    const int node = nodes_.of(rank);
    return static_cast<double>(balancer_.node_load(node)) /
           static_cast<double>(nodes_.members(node).size());
  }

  /// Ties go to the lighter node, and then to the lighter half of the ranks, which leaves room for
  /// the planes that each half must attend for itself.
  int lightest(const Ranks& ranks) const {
    const int middle = static_cast<int>(nodes_.order().size()) / 2;
    std::array<std::int64_t, 2> halves{};
    for (const int rank : ranks) {
      halves[rank < middle ? 0 : 1] += balancer_.load(rank);
    }
    return std::ranges::min(ranks, {}, [&](int rank) {
      return std::tuple(balancer_.load(rank), node_load(rank), halves[rank < middle ? 0 : 1]);
    });
  }

  /// Fills one rank after another up to the mean, and leaves a node only when it is full, since the
  /// keys must cross the network again for each.
  void spread(Share share) {
    const Ranks group = share.owners;
    std::optional<int> node;
    while (!share.owners.empty()) {
      const std::int64_t next = balancer_.work({share.plane, {share.owners.front()}});
      if (!node || too_much(balancer_.load(lightest(nodes_.members(*node))) + next)) {
        node = nodes_.of(std::ranges::min(group, {}, [&](int rank) { return node_load(rank); }));
      }
      const int worker = lightest(nodes_.members(*node));
      Share part = {share.plane, {}};
      auto load = static_cast<double>(balancer_.load(worker));
      for (const int owner : share.owners) {
        const auto more = static_cast<double>(balancer_.work({share.plane, {owner}}));
        if (!part.owners.empty() && load + more / 2 > balancer_.mean_load()) {
          break;
        }
        part.owners.push_back(owner);
        load += more;
      }
      share.owners.erase(share.owners.begin(), share.owners.begin() + std::ssize(part.owners));
      balancer_.give(worker, part);
    }
  }

  const Nodes& nodes_;
  Balancer& balancer_;
};

}  // namespace

Assignment assign_hybrid(const Problem& problem, const Nodes& nodes) {
  const Work work = work_by_owner(problem);
  Traffic traffic(problem, nodes);
  Balancer balancer(problem, nodes, work, traffic);
  Dealer(nodes, balancer).deal(cheapest_shares(problem, nodes, traffic));
  balancer.level(kWanted, false);
  balancer.level(kTolerated, true);
  balancer.level(kWanted, false);

  // The search is greedy, so it can lose to one of the plain assignments.
  const auto standing = [&](const Assignment& assignment) {
    std::int64_t price = 0;
    for (int plane = 0; plane < std::ssize(assignment); ++plane) {
      price += traffic.price(plane, assignment[plane]);
    }
    const auto most = static_cast<double>(busiest(work, assignment));
    return std::tuple(std::max(most, kTolerated * balancer.mean_load()), price, most);
  };
  std::vector<Assignment> candidates = {balancer.assignment(), assign_own_tokens(problem),
                                        assign_whole_heads(problem)};
  // Ulysses wins a tie with another deal of whole planes, so that `auto` need not plan both.
  if (has_whole_planes(candidates.front())) {
    std::ranges::rotate(candidates, candidates.end() - 1);
  }
  if (nodes.count() > 1) {
    candidates.push_back(assign_rings_in_nodes(problem, nodes, std::nullopt));
  }
  std::vector<decltype(standing({}))> standings;
  std::ranges::transform(candidates, std::back_inserter(standings), standing);
  return std::move(candidates[std::ranges::min_element(standings) - standings.begin()]);
}

}  // namespace seqweave::planner
