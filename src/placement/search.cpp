#include "placement/search.hpp"

#include <bit>

#include "placement/growth.hpp"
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

}  // namespace

std::vector<Candidate> search(const Graph& graph, const Tariff& tariff) {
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
  narrow(candidates, kFinalists, steps, [&](Owners owners, std::int64_t count) {
    return anneal(graph, tariff, std::move(owners), count, random);
  });
  return candidates;
}

}  // namespace seqweave::placement
