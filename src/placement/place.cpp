#include <bit>

#include "base/fail.hpp"
#include "placement/anneal.hpp"
#include "placement/growth.hpp"
#include "placement/score.hpp"
#include "problem/placement_data.hpp"

namespace seqweave {
namespace placement {
namespace {

constexpr double kMostImbalance = 1.05;

/// Anneals many starts briefly, then the better half of them again, until few are left. The effort
/// is counted in memory accesses, never in time, so that every machine finds the same.
std::vector<Candidate> search(const Graph& graph, const Tariff& tariff) {
  constexpr std::int64_t kGrowthEffort = 200'000'000;
  constexpr std::int64_t kRoundEffort = 16'000'000;
  constexpr std::int64_t kMostStarts = 48;
  constexpr std::int64_t kMostStepsForUnit = 1000;
  constexpr std::size_t kFinalists = 3;

  const std::int64_t units = graph.size();
  const std::int64_t growth_effort =
      2 * units * units + 4 * graph.links * std::bit_width(tariff.ranks() - 1U);
  const std::int64_t starts = std::clamp<std::int64_t>(
      std::min(kGrowthEffort / growth_effort, units), kFinalists + 1, kMostStarts);
  const std::int64_t step_effort =
      graph.links / units + std::ssize(graph.weights) * std::ssize(tariff.groups()) + 32;
  const std::int64_t round_steps = std::min(kRoundEffort / step_effort, kMostStepsForUnit * units);

  Random random;
  std::vector<Candidate> candidates = {{cut_in_order(graph, tariff.ranks())}};
  while (std::ssize(candidates) < starts) {
    candidates.push_back({grow_parts(graph, tariff.ranks(), candidates.size() > 1, random)});
  }
  while (true) {
    const std::int64_t steps = 1 + round_steps / std::ssize(candidates);
    for (Candidate& candidate : candidates) {
      candidate = anneal(graph, tariff, std::move(candidate.owners), steps, random);
    }
    std::ranges::stable_sort(candidates, &Candidate::better_than);
    if (candidates.size() <= kFinalists) {
      return candidates;
    }
    candidates.resize(candidates.size() / 2);
  }
}

/// Keeps the best of the placements that it is offered, by their exact scores.
class Judge {
 public:
  Judge(const MaskSet& set, const Tariff& tariff, const Placement& contiguous)
      : set_(set), tariff_(tariff) {
    for (int rank = 0; rank < tariff.ranks(); ++rank) {
      rank_at_.insert(rank_at_.end(), contiguous.indices(rank).size(), rank);
    }
    contiguous_ = score(set, tariff, rank_at_);
    best_ = contiguous_;
  }

  /// Returns whether the offer was balanced.
  bool offer(const Graph& graph, const Owners& owners) {
    std::vector<std::int32_t> rank_at = graph.by_position(owners);
    const Score offered = score(set_, tariff_, rank_at);
    if (standing(offered, graph) < standing(best_, graph)) {
      best_ = offered;
      rank_at_ = std::move(rank_at);
    }
    return offered.imbalance <= kMostImbalance;
  }

  Placement winner() const {
    PlacementData data{.edges = {0}};
    std::vector<std::vector<std::int32_t>> shards(tariff_.ranks());
    for (std::int64_t position = 0; position < set_.tokens; ++position) {
      shards[rank_at_[position]].push_back(set_.token(position));
    }
    for (const auto& shard : shards) {
      data.tokens.insert(data.tokens.end(), shard.begin(), shard.end());
      data.edges.push_back(std::ssize(data.tokens));
    }
    return finish_placement(std::move(data));
  }

 private:
  /// Balance comes first, then losing to contiguous shards under neither strategy, then bytes.
  std::tuple<double, bool, double> standing(const Score& score, const Graph& graph) const {
    const bool loses = score.traffic.demand > contiguous_.traffic.demand ||
                       score.traffic.hybrid > contiguous_.traffic.hybrid;
    return {std::max(score.imbalance, kMostImbalance), loses,
            score.traffic.objective(score.runs, 1.0 / graph.size())};
  }

  const MaskSet& set_;
  const Tariff& tariff_;
  Score contiguous_;
  Score best_;
  std::vector<std::int32_t> rank_at_;
};

/// A size of unit with which any number of ranks can be balanced: whole kernel tiles if possible.
std::int64_t fine_unit_tokens(std::int64_t tokens, int ranks) {
  constexpr std::int64_t kUnitsForRank = 25;
  constexpr std::int64_t kTileTokens = 128;
  const std::int64_t most = std::max<std::int64_t>(tokens / ranks / kUnitsForRank, 1);
  return most >= kTileTokens ? most / kTileTokens * kTileTokens
                             : std::bit_floor(static_cast<std::uint32_t>(most));
}

}  // namespace
}  // namespace placement

Placement place(std::span<const std::optional<BlockMask>> masks, int ranks,
                const PlaceOptions& options) {
  if (masks.empty()) {
    fail("masks is empty; expected at least one mask, or an empty entry for a dense layer");
  }
  const placement::MaskSet set(masks, options.tokens);
  Placement contiguous = Placement::contiguous(set.tokens, ranks, set.leader);
  if (options.topology && options.topology->ranks() != ranks) {
    fail("topology has {} ranks; expected the {} of ranks", options.topology->ranks(), ranks);
  }
  if (!set.leader || ranks == 1 || set.tokens <= ranks) {
    return contiguous;
  }
  const placement::Tariff tariff(ranks, options.topology);
  placement::Judge judge(set, tariff, contiguous);
  int searched_units = 0;
  // Blocks are cut only if whole ones cannot be balanced.
  for (const std::int64_t unit : {set.tokens, placement::fine_unit_tokens(set.tokens, ranks)}) {
    const placement::Graph graph(set, unit, ranks);
    if (graph.size() == searched_units) {
      break;
    }
    searched_units = graph.size();
    bool balanced = false;
    for (const placement::Candidate& finalist : placement::search(graph, tariff)) {
      balanced = judge.offer(graph, finalist.owners) || balanced;
    }
    if (balanced) {
      break;
    }
  }
  return judge.winner();
}

}  // namespace seqweave
