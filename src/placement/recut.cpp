#include "placement/recut.hpp"

#include <set>

#include "placement/growth.hpp"
#include "placement/ledger.hpp"

namespace seqweave::placement {
namespace {

/// Up to four ranks, met on a random walk between units that attend to the same keys.
std::vector<int> pick_neighbours(const Graph& graph, const Owners& owners, Random& random) {
  constexpr int kMostSteps = 40;
  const int count = std::max(2, 1 + random.below(4));
  int unit = random.below(graph.size());
  std::set<int> ranks = {owners[unit]};
  for (int step = 0;
       step < kMostSteps && std::ssize(ranks) < count && !graph.units[unit].reads.empty(); ++step) {
    unit = graph.neighbour(unit, random);
    ranks.insert(owners[unit]);
  }
  return {ranks.begin(), ranks.end()};
}

Owners vary(const Graph& graph, int ranks, Owners owners, Random& random) {
  if (random.below(4) != 0) {
    const std::vector<int> neighbours = pick_neighbours(graph, owners, random);
    return regrow_parts(graph, std::move(owners), neighbours, true, random);
  }
  const int one = random.below(ranks);
  const int other = random.below(ranks);
  for (auto& owner : owners) {
    owner = owner == one || owner == other ? one + other - owner : owner;
  }
  return owners;
}

}  // namespace

Candidate recut(const Graph& graph, const Tariff& tariff, Owners owners, std::int64_t tries,
                Random& random) {
  Ledger ledger(graph, tariff, owners);
  Candidate best{.owners = std::move(owners), .objective = ledger.objective()};
  for (; tries > 0; --tries) {
    Owners varied = vary(graph, tariff.ranks(), best.owners, random);
    for (int unit = 0; unit < graph.size(); ++unit) {
      if (ledger.owners()[unit] != varied[unit]) {
        ledger.move(unit, varied[unit]);
      }
    }
    if (const double reached = ledger.objective(); reached <= best.objective) {
      best = {.owners = std::move(varied), .objective = reached};
    }
  }
  return best;
}

}  // namespace seqweave::placement
