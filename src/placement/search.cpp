#include "placement/search.hpp"

#include <bit>

#include "placement/diffusion.hpp"
#include "placement/growth.hpp"
#include "placement/halving.hpp"
#include "placement/ledger.hpp"
#include "placement/recut.hpp"

namespace seqweave::placement {
namespace {

constexpr std::int64_t kFinalists = 3;

/// Improves all candidates briefly, then the better half of them again, until `left` remain.
/// `improve` takes owners, and their part of a round's `steps`.
template <class Improve>
void narrow(std::vector<Candidate>& candidates, std::int64_t left, std::int64_t steps,
            const Improve& improve) {
  while (true) {
    for (Candidate& candidate : candidates) {
      candidate = improve(std::move(candidate.owners), 1 + steps / std::ssize(candidates));
    }
    std::ranges::stable_sort(candidates, &Candidate::better_than);
    if (std::ssize(candidates) <= left) {
      return;
    }
    candidates.resize(candidates.size() / 2);
  }
}

/// The best of a few starts with flat borders.
Candidate flattest(const Graph& graph, const Tariff& tariff) {
  constexpr std::int64_t kEffort = 400'000'000;
  constexpr std::int64_t kMostStarts = 8;
  constexpr std::int64_t kMostPasses = 64;
  const std::int64_t passes = 1 + kEffort / (2 * graph.links * std::bit_width(tariff.ranks() - 1U));
  Random random;
  std::vector<Candidate> starts(std::clamp<std::int64_t>(passes / kMostPasses, 1, kMostStarts));
  for (Candidate& start : starts) {
    start.owners = diffuse_parts(graph, tariff.ranks(), std::min(passes, kMostPasses), random);
    start.objective = Ledger(graph, tariff, start.owners).objective();
  }
  return *std::ranges::min_element(starts, &Candidate::better_than);
}

struct Found {
  std::vector<Candidate> finalists;
  std::vector<Candidate> starts;  ///< As they were before their work was balanced.
};

Found search_once(const Graph& graph, const Tariff& tariff) {
  constexpr std::int64_t kGrowthEffort = 200'000'000;
  constexpr std::int64_t kMostStarts = 48;
  // Of one round.
  constexpr std::int64_t kRecutEffort = 200'000'000;
  constexpr std::int64_t kAnnealEffort = 16'000'000;
  constexpr std::int64_t kMostRecuts = 500;
  constexpr std::int64_t kMostStepsForUnit = 1000;

  const std::int64_t units = graph.size();
  const std::int64_t growth_effort =
      2 * units * units + 4 * graph.links * std::bit_width(tariff.ranks() - 1U);
  const std::int64_t starts = std::clamp<std::int64_t>(
      std::min(kGrowthEffort / growth_effort, units), kFinalists + 1, kMostStarts);
  const std::int64_t step_effort =
      graph.links / units + std::ssize(graph.weights) * std::ssize(tariff.groups()) + 32;
  const std::int64_t steps = std::min(kAnnealEffort / step_effort, kMostStepsForUnit * units);
  // A try grows the parts of about three ranks, moves their units, and moves those of the last
  // back.
  const std::int64_t recut_effort =
      (growth_effort + 8 * units * step_effort) * 3 / std::max(tariff.ranks(), 3) + units;
  const std::int64_t recuts = std::min(kRecutEffort / recut_effort, kMostRecuts);

  Random random;
  std::vector<Candidate> candidates;
  while (std::ssize(candidates) + 1 < starts) {
    candidates.push_back({grow_parts(graph, tariff.ranks(), !candidates.empty(), random)});
  }
  if (recuts >= starts) {
    narrow(candidates, 2 * kFinalists, recuts, [&](Owners owners, std::int64_t tries) {
      return recut(graph, tariff, std::move(owners), tries, random);
    });
  }
  candidates.insert(candidates.begin(), {cut_in_order(graph, tariff.ranks())});
  const Candidate flat = flattest(graph, tariff);
  std::vector<Candidate> unbalanced = candidates;
  unbalanced.push_back(flat);
  narrow(candidates, kFinalists, steps, [&](Owners owners, std::int64_t count) {
    return anneal(graph, tariff, std::move(owners), count, random);
  });
  candidates.push_back(anneal(graph, tariff, flat.owners, 1 + steps / kFinalists, random));
  std::ranges::stable_sort(candidates, &Candidate::better_than);
  return {std::move(candidates), std::move(unbalanced)};
}

}  // namespace

std::vector<Candidate> search(const Graph& graph, const Tariff& tariff) {
  // A second search takes as long as the first, which is seconds on more ranks than these.
  constexpr int kMostRanks = 16;
  constexpr double kLeastHope = 0.1;
  auto [finalists, starts] = search_once(graph, tariff);
  const double to_beat = finalists.front().objective;
  // Where rows differ, as at the ends of a band, equal shards of equal work are scattered ones.
  const auto gives_hope = [&](const Candidate& start) {
    return Ledger(graph, tariff, start.owners).objective() < (1 - kLeastHope) * to_beat;
  };
  if (tariff.ranks() <= kMostRanks && !tariff.has_only_nvlink() &&
      std::ranges::any_of(starts, gives_hope)) {
    Graph slack = graph;
    slack.has_slack = true;
    const Candidate best = search_once(slack, tariff).finalists.front();
    if (best.objective < to_beat) {
      finalists.push_back(best);
    }
  }
  return finalists;
}

}  // namespace seqweave::placement
