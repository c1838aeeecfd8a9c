#include "planner/pipeline.hpp"
#include "planner/tiling.hpp"

namespace seqweave::planner {
namespace {

/// Slice 0 is the worker itself.
constexpr int kSlices = 8;
constexpr int kHalf = kSlices / 2;

bool moves_queries(const Assignment& assignment, const Round& round) {
  return std::ranges::any_of(round, [&](int patch) {
    int owner = 0;
    return std::ranges::any_of(assignment[patch], [&](int worker) { return worker != owner++; });
  });
}

/// Each step attends all that has become possible with the slices before its end.
Tiling as_rows_arrive(const std::vector<int>& ends) {
  Tiling tiling;
  int begin = 0;
  for (const int end : ends) {
    tiling.push_back({{{begin, end}, {0, end}}, {{0, begin}, {begin, end}}});
    begin = end;
  }
  return tiling;
}

/// Splits the last step so that it ends on the worker's own queries, while other outputs go home.
void end_on_own_queries(Tiling& tiling) {
  const std::vector<Tile> last = std::move(tiling.back());
  tiling.pop_back();
  for (const Slices queries : {Slices{kHalf, kSlices}, Slices{1, kHalf}, Slices{0, 1}}) {
    std::vector<Tile>& step = tiling.emplace_back();
    for (const Tile& tile : last) {
      step.push_back({tile.queries.overlap(queries), tile.keys});
    }
  }
}

/// How many rounds begin in the first step, on each worker's own tokens. That fills the wait for
/// the first transfers, at the price of a softmax state for those queries.
int count_head_starts(const Problem& problem, const Deal& deal, const std::vector<Round>& rounds) {
  constexpr double kMostShareOfQueries = 0.25;
  double allowed = kMostShareOfQueries * problem.ranks() * problem.shape().planes();
  int count = 0;
  for (const Round& round : rounds) {
    for (const int patch : round) {
      const auto& island = deal.patches[patch].island;
      for (int rank = 0; rank < problem.ranks(); ++rank) {
        const double shards = island ? static_cast<double>(island->rows[rank] * problem.ranks()) /
                                           static_cast<double>(problem.tokens())
                                     : 1;
        allowed -= deal.assignment[patch][rank] == rank ? shards : 0;
      }
    }
    count += allowed >= 0 ? 1 : 0;
  }
  return count;
}

/// The links gain on the arithmetic only little by little, so the first rounds cannot wait for all
/// their rows.
std::vector<int> step_ends(int round, bool closes, bool head_start) {
  if (round == 0) {
    return {1, 3, 5, kSlices};
  }
  std::vector<int> ends;
  for (const auto& [end, wanted] :
       {std::pair(1, head_start), {kHalf, round == 1 && !closes}, {kSlices, true}}) {
    if (wanted) {
      ends.push_back(end);
    }
  }
  return ends;
}

}  // namespace

Schedule schedule_direct(const Problem& problem, const Fabric& fabric, const Deal& deal,
                         bool overlap, KnownRounds& known) {
  constexpr std::int64_t kLeastWavesToCut = 6;
  const int ranks = problem.ranks();
  // Six divides the usual counts of heads. Unlike planes are easier to even out over fewer rounds,
  // but islands are small, and with fewer a home's rows would pass four shards.
  const int most_rounds = has_whole_planes(deal) || has_islands(deal) ? 6 : 5;
  const int count = overlap ? count_rounds(problem, fabric, most_rounds) : 1;
  const Nodes nodes(fabric);
  std::vector<Round>& rounds = known[count];
  if (rounds.empty()) {
    rounds = deal_rounds(problem, deal, count);
    smooth_pipeline(problem, nodes, deal, rounds);
  }
  const bool cut =
      overlap && ranks > 1 && waves(problem, fabric) >= kLeastWavesToCut * std::ssize(rounds);

  const Tiler tiler(problem, deal, kSlices, [&](int worker, int owner) {
    if (owner == worker) {
      return 0;
    }
    if (nodes.count() > 1) {
      return nodes.of(owner) == nodes.of(worker) ? 1 : kSlices - 1;
    }
    return std::max(1, (owner + ranks - worker) % ranks * kSlices / ranks);
  });
  const int head_starts = cut ? count_head_starts(problem, deal, rounds) : 0;
  Schedule schedule{deal.patches};
  schedule.group_by_owner = nodes.count() == 1 && has_whole_tiles(problem, deal.patches);
  for (int round = 0; round < std::ssize(rounds); ++round) {
    const bool head_start = round > 0 && round < head_starts;
    const bool closes =
        cut && round + 1 == std::ssize(rounds) && moves_queries(deal.assignment, rounds[round]);
    Tiling tiling =
        as_rows_arrive(cut ? step_ends(round, closes, head_start) : std::vector{kSlices});
    if (closes) {
      end_on_own_queries(tiling);
    }
    tiler.add(rounds[round], tiling, schedule, head_start);
    schedule.stages.resize(schedule.steps.size(), round);
  }
  drop_empty_steps(schedule);
  return schedule;
}

}  // namespace seqweave::planner
