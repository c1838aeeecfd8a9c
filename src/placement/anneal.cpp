#include "placement/anneal.hpp"

#include "placement/ledger.hpp"

namespace seqweave::placement {
namespace {

/// `unit` goes to `rank`, and `partner`, if there is one, comes back from there.
struct Change {
  int unit;
  int rank;
  std::optional<int> partner;
};

/// In percent of the mean.
struct Bounds {
  std::int64_t fewest_tokens;
  std::int64_t most_tokens;
  std::int64_t most_work;
};

Bounds bounds_of(const Graph& graph, const Tariff& tariff) {
  if (graph.has_slack) {
    constexpr auto kMost = static_cast<std::int64_t>(100 * kMostImbalance);
    return {200 - kMost, kMost, kMost};
  }
  // Peers that write unequal shards wait for each other at their receivers.
  return {tariff.has_peer_access() ? 99 : 95, 101, 103};
}

/// The ranks' tokens and work, against their bounds.
class Balance {
 public:
  Balance(const Graph& graph, const Tariff& tariff, const Owners& owners)
      : graph_(graph), loads_(tariff.ranks()) {
    const int ranks = tariff.ranks();
    // Dealing the largest unit to the emptiest rank shows how even the units let tokens be.
    std::vector<std::int64_t> sizes;
    for (int unit = 0; unit < graph.size(); ++unit) {
      sizes.push_back(graph.units[unit].tokens);
      loads_[owners[unit]].tokens += graph.units[unit].tokens;
      loads_[owners[unit]].work += graph.units[unit].work;
    }
    std::ranges::sort(sizes, std::greater{});
    std::vector<std::int64_t> dealt(ranks);
    for (const std::int64_t size : sizes) {
      *std::ranges::min_element(dealt) += size;
    }
    const Bounds bounds = bounds_of(graph, tariff);
    fewest_tokens_ =
        std::min(std::ranges::min(dealt), graph.tokens * bounds.fewest_tokens / 100 / ranks);
    most_tokens_ =
        std::max(std::ranges::max(dealt), graph.tokens * bounds.most_tokens / 100 / ranks);
    most_work_ = std::max(Graph::kTotalWork * bounds.most_work / 100 / ranks,
                          Graph::kTotalWork * most_tokens_ / graph.tokens + 1);
  }

  std::int64_t excess() const {
    std::int64_t total = 0;
    for (const Load& load : loads_) {
      total += excess(load);
    }
    return total;
  }

  double surcharge() const {
    if (!graph_.has_slack) {
      return 1;
    }
    const std::int64_t most = std::ranges::max(loads_, {}, &Load::tokens).tokens;
    return placement::surcharge(most, graph_.tokens, std::ssize(loads_));
  }

  /// What a change that takes its unit from rank `home` would add to the excess.
  std::int64_t growth(const Change& change, int home) const {
    const auto [left, joined] = after(change, home);
    return excess(left) + excess(joined) - excess(loads_[home]) - excess(loads_[change.rank]);
  }

  void apply(const Change& change, int home) {
    std::tie(loads_[home], loads_[change.rank]) = after(change, home);
  }

 private:
  struct Load {
    std::int64_t tokens = 0;
    std::int64_t work = 0;
  };

  std::pair<Load, Load> after(const Change& change, int home) const {
    Load moved{graph_.units[change.unit].tokens, graph_.units[change.unit].work};
    if (change.partner) {
      moved.tokens -= graph_.units[*change.partner].tokens;
      moved.work -= graph_.units[*change.partner].work;
    }
    return {{loads_[home].tokens - moved.tokens, loads_[home].work - moved.work},
            {loads_[change.rank].tokens + moved.tokens, loads_[change.rank].work + moved.work}};
  }

  /// In units of work.
  std::int64_t excess(const Load& load) const {
    const std::int64_t stray =
        std::abs(load.tokens - std::clamp(load.tokens, fewest_tokens_, most_tokens_));
    return stray * (Graph::kTotalWork / graph_.tokens) +
           std::max<std::int64_t>(load.work - most_work_, 0);
  }

  const Graph& graph_;
  std::vector<Load> loads_;
  std::int64_t fewest_tokens_;
  std::int64_t most_tokens_;
  std::int64_t most_work_;
};

Change propose(const Graph& graph, const Owners& owners, int ranks, Random& random) {
  const int unit = random.below(std::ssize(owners));
  // Slack lets borders shift, which few changes between any two units would do.
  if (graph.has_slack && !graph.units[unit].reads.empty() && random.below(2) == 0) {
    const int near = graph.neighbour(unit, random);
    return {unit, owners[near], random.below(2) == 0 ? std::optional(near) : std::nullopt};
  }
  if (random.below(4) == 0) {
    return {unit, random.below(ranks), std::nullopt};
  }
  const int partner = random.below(std::ssize(owners));
  return {unit, owners[partner], partner};
}

}  // namespace

Candidate anneal(const Graph& graph, const Tariff& tariff, Owners owners, std::int64_t steps,
                 Random& random) {
  // The most that a step may add at first, in rows for each token of a mean unit.
  constexpr double kHeat = 0.5;
  // Steps after the last, for each unit, that may only restore balance.
  constexpr std::int64_t kRepairSteps = 200;
  // What balance is worth by the last step, in rows for each token of excess.
  constexpr double kBalanceWorth = 400;

  Balance balance(graph, tariff, owners);
  Ledger ledger(graph, tariff, std::move(owners));
  Candidate best{ledger.owners(), balance.excess(), ledger.objective() * balance.surcharge()};
  std::int64_t excess = best.excess;
  double objective = best.objective;
  const std::int64_t last_step = steps + kRepairSteps * graph.size();
  for (std::int64_t step = 0; step < (excess > 0 ? last_step : steps); ++step) {
    const Change change = propose(graph, ledger.owners(), tariff.ranks(), random);
    const int home = ledger.owners()[change.unit];
    if (home == change.rank) {
      continue;
    }
    const std::int64_t growth = balance.growth(change, home);
    if (growth > 0 || (growth == 0 && step >= steps)) {
      continue;
    }
    const auto send = [&](int there, int back) {
      ledger.move(change.unit, there);
      if (change.partner) {
        ledger.move(*change.partner, back);
      }
      balance.apply({change.unit, there, change.partner}, back);
    };
    send(change.rank, home);
    const double reached = ledger.objective() * balance.surcharge();
    const double progress = static_cast<double>(step) / static_cast<double>(steps);
    const double relief = static_cast<double>(-growth) / Graph::kTotalWork;
    const double luck = random.fraction();
    const double allowance = kHeat / graph.size() * (1 - progress) * luck * luck +
                             kBalanceWorth * progress * progress * relief;
    if (step < steps && reached > objective + allowance) {
      send(home, change.rank);
      continue;
    }
    excess += growth;
    objective = reached;
    if (Candidate{{}, excess, objective}.better_than(best)) {
      best = {ledger.owners(), excess, objective};
    }
  }
  return best;
}

}  // namespace seqweave::placement
