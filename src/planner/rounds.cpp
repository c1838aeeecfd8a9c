#include "planner/rounds.hpp"

#include <map>
#include <numeric>

namespace seqweave::planner {
namespace {

constexpr std::int64_t kTileRows = 128;

}  // namespace

std::int64_t waves(const Problem& problem, const Fabric& fabric) {
  return problem.tokens() * problem.shape().planes() /
         (kTileRows * problem.ranks() * fabric.processors);
}

bool has_whole_tiles(const Problem& problem, const Patches& patches) {
  for (const Patch& patch : patches) {
    for (int rank = 0; rank < problem.ranks(); ++rank) {
      if (patch.rows(problem, rank) % kTileRows != 0) {
        return false;
      }
    }
  }
  return true;
}

int count_rounds(const Problem& problem, const Fabric& fabric, std::int64_t most) {
  // The first few rounds hide the most, and are worth shorter launches.
  constexpr std::int64_t kFewRounds = 4;
  constexpr std::int64_t kLeastWavesOfFew = 2;
  constexpr std::int64_t kLeastWaves = 4;
  if (problem.ranks() == 1 && problem.shard(0).in_place) {
    return 1;
  }
  const std::int64_t all = waves(problem, fabric);
  const std::int64_t rounds =
      std::max(all / kLeastWaves, std::min(all / kLeastWavesOfFew, kFewRounds));
  return static_cast<int>(std::clamp<std::int64_t>(rounds, 1, most));
}

std::vector<Round> deal_rounds(const Problem& problem, const Deal& deal, int rounds) {
  const auto work = work_by_owner(problem, deal.patches);
  std::vector<std::map<int, std::int64_t>> patch_loads(work.size());
  std::vector<std::int64_t> heaviest(work.size());
  for (std::size_t patch = 0; patch < work.size(); ++patch) {
    for (int owner = 0; owner < problem.ranks(); ++owner) {
      std::int64_t& load = patch_loads[patch][deal.assignment[patch][owner]];
      load += work[patch][owner] + 1;
      heaviest[patch] = std::max(heaviest[patch], load);
    }
  }
  std::vector<int> patches(work.size());
  std::iota(patches.begin(), patches.end(), 0);
  std::ranges::stable_sort(patches, std::greater{}, [&](int patch) { return heaviest[patch]; });

  std::vector<Round> dealt(rounds);
  std::vector round_loads(rounds, std::vector<std::int64_t>(problem.ranks()));
  for (const int patch : patches) {
    const auto lightest = std::ranges::min_element(round_loads, {}, [&](const auto& loads) {
      std::int64_t total = 0;
      for (const auto& [worker, load] : patch_loads[patch]) {
        total += loads[worker];
      }
      return total;
    });
    for (const auto& [worker, load] : patch_loads[patch]) {
      (*lightest)[worker] += load;
    }
    dealt[lightest - round_loads.begin()].push_back(patch);
  }
  std::erase_if(dealt, [](const auto& round) { return round.empty(); });
  for (auto& round : dealt) {
    std::ranges::sort(round);
  }
  return dealt;
}

}  // namespace seqweave::planner
