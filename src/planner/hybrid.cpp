#include "planner/hybrid.hpp"

#include <array>
#include <iterator>
#include <tuple>

#include "planner/balancer.hpp"
#include "planner/cuts.hpp"
#include "planner/mesh.hpp"

namespace seqweave::planner {
namespace {

// The busiest rank's work over the mean: what is worth bytes, and what is taken if it is free.
constexpr double kTolerated = 1.045;
constexpr double kWanted = 1.005;

/// Gives shares to workers, a whole share to one of its owners wherever one rank can take it.
class Dealer {
 public:
  Dealer(const Nodes& nodes, const Patches& patches, Balancer& balancer)
      : nodes_(nodes), patches_(patches), balancer_(balancer) {}

  void deal(std::vector<Share> shares) {
    // Shares with the least choice of worker go first, then the heaviest.
    std::ranges::stable_sort(shares, {}, [&](const Share& share) {
      return std::tuple(share.owners.size() > 1, !patches_[share.patch].island,
                        -balancer_.work(share));
    });
    for (Share& share : shares) {
      if (share.owners.size() > 1 && too_much(balancer_.work(share))) {
        spread(std::move(share));
      } else {
        const Patch& patch = patches_[share.patch];
        balancer_.give(patch.island ? patch.island->home() : lightest(share.owners), share);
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
      const std::int64_t next = balancer_.work({share.patch, {share.owners.front()}});
      if (!node || too_much(balancer_.load(lightest(nodes_.members(*node))) + next)) {
        node = nodes_.of(std::ranges::min(group, {}, [&](int rank) { return node_load(rank); }));
      }
      const int worker = lightest(nodes_.members(*node));
      Share part = {share.patch, {}};
      auto load = static_cast<double>(balancer_.load(worker));
      for (const int owner : share.owners) {
        const auto more = static_cast<double>(balancer_.work({share.patch, {owner}}));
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
  const Patches& patches_;
  Balancer& balancer_;
};

/// Owners with no tokens in an island get the worker of its home, and so add none.
void follow_home(const Patch& patch, std::vector<int>& workers) {
  for (std::size_t owner = 0; patch.island && owner < workers.size(); ++owner) {
    if (patch.island->rows[owner] == 0) {
      workers[owner] = workers[patch.island->home()];
    }
  }
}

/// Finds and compares assignments of some patches.
class Search {
 public:
  /// Balance comes first, and then the price. Less is better.
  using Standing = std::tuple<double, std::int64_t, double>;

  Search(const Problem& problem, const Nodes& nodes, const Patches& patches)
      : problem_(problem),
        nodes_(nodes),
        work_(work_by_owner(problem, patches)),
        traffic_(problem, nodes, patches) {}

  Traffic& traffic() { return traffic_; }

  Deal deal(const Meshes& meshes) {
    std::vector<Share> shares;
    for (int index = 0; index < std::ssize(work_); ++index) {
      const Patch& patch = traffic_.patches()[index];
      if (patch.island) {
        shares.push_back({index, patch.island->holders()});
        continue;
      }
      for (const Ranks& group : meshes.at(patch.kind).groups) {
        shares.push_back({index, group});
      }
    }
    Balancer balancer(problem_, nodes_, work_, traffic_);
    Dealer(nodes_, traffic_.patches(), balancer).deal(std::move(shares));
    balancer.level(kWanted, false);
    balancer.level(kTolerated, true);
    balancer.level(kWanted, false);
    Deal made = {traffic_.patches(), balancer.assignment()};
    for (std::size_t index = 0; index < made.patches.size(); ++index) {
      follow_home(made.patches[index], made.assignment[index]);
    }
    return made;
  }

  Standing standing(const Assignment& assignment) {
    std::int64_t price = 0;
    for (int patch = 0; patch < std::ssize(assignment); ++patch) {
      price += traffic_.price(patch, assignment[patch]);
    }
    const auto most = static_cast<double>(busiest(work_, assignment));
    return {std::max(most, kTolerated * mean_load(work_, problem_.ranks())), price, most};
  }

 private:
  const Problem& problem_;
  const Nodes& nodes_;
  Work work_;
  Traffic traffic_;
};

}  // namespace

Deals deal_hybrid(const Problem& problem, const Nodes& nodes) {
  const Patches planes = whole_planes(problem);
  Search whole(problem, nodes, planes);
  const Meshes meshes = cheapest_meshes(problem, nodes, whole.traffic());

  // The search is greedy, so it can lose to one of the plain assignments.
  std::vector<Deal> candidates = {whole.deal(meshes),
                                  {planes, assign_own_tokens(problem)},
                                  {planes, assign_whole_heads(problem)}};
  // Ulysses wins a tie with another deal of whole planes, so that `auto` need not plan both.
  if (has_whole_planes(candidates.front())) {
    std::ranges::rotate(candidates, candidates.end() - 1);
  }
  if (nodes.count() > 1) {
    candidates.push_back({planes, assign_rings_in_nodes(problem, nodes, std::nullopt)});
  }
  std::vector<Search::Standing> standings;
  std::ranges::transform(candidates, std::back_inserter(standings),
                         [&](const Deal& deal) { return whole.standing(deal.assignment); });
  const auto least = std::ranges::min_element(standings);
  Deal uncut = std::move(candidates[least - standings.begin()]);
  if (const Patches patches = cut_planes(problem, nodes, meshes); patches != planes) {
    Search search(problem, nodes, patches);
    if (Deal cut = search.deal(meshes); search.standing(cut.assignment) < *least) {
      return {std::move(cut), std::move(uncut)};
    }
  }
  return {std::move(uncut)};
}

}  // namespace seqweave::planner
