#include "planner/pipeline.hpp"

#include <array>
#include <limits>
#include <numeric>
#include <span>

#include "planner/traffic.hpp"

namespace seqweave::planner {
namespace {

constexpr int kMostSmoothedRanks = 16;

/// What a patch or a round asks for, as shares of the whole call. Transfers count as taking as long
/// as arithmetic does: where either is much longer, the order makes little difference.
struct Burden {
  std::vector<double> work;  ///< By worker.
  std::vector<double> room;  ///< By worker: the rows that it takes and returns, in shards.
  double inputs = 0;
  double outputs = 0;
  int patches = 1;

  /// Becomes `base`, less `out` and with `in`.
  void exchange(const Burden& base, const Burden& out, const Burden& in) {
    for (std::size_t worker = 0; worker < work.size(); ++worker) {
      work[worker] = base.work[worker] - out.work[worker] + in.work[worker];
    }
    for (std::size_t worker = 0; worker < room.size(); ++worker) {
      room[worker] = base.room[worker] - out.room[worker] + in.room[worker];
    }
    inputs = base.inputs - out.inputs + in.inputs;
    outputs = base.outputs - out.outputs + in.outputs;
    patches = base.patches - out.patches + in.patches;
  }
};

/// Between the largest and the mean, so that it also falls when only one of several equals does.
double soft_maximum(std::span<const double> values) {
  const double mean =
      std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
  return (mean + std::ranges::max(values)) / 2;
}

/// Runs the rounds on one link, which has two rounds' inputs under way and the outputs behind them.
double duration(const std::vector<Burden>& rounds) {
  // Of a round that is cut into steps: the share of its work that needs its last rows, the share
  // that hides its outputs, and the share of those that are left at its end.
  constexpr std::array kLateWork = {0.35, 0.55, 1.0};
  constexpr double kClosingWork = 0.5;
  constexpr double kLateOutputs = 0.2;
  std::array<double, kMostSmoothedRanks> clocks{};
  const std::span workers(clocks.data(), rounds.front().work.size());
  std::array<double, 2> ended{};  // The round before the latest, and the latest.
  double link = 0;
  for (std::size_t round = 0; round < rounds.size(); ++round) {
    link = std::max(link, ended[0]) + rounds[round].inputs;
    const double late = kLateWork.at(std::min(round, kLateWork.size() - 1));
    std::ranges::transform(
        workers, rounds[round].work, workers.begin(),
        [&](auto clock, auto work) { return std::max(clock + work, link + late * work); });
    ended = {ended[1], soft_maximum(workers)};
    link += round >= 2 ? rounds[round - 2].outputs : 0;
  }
  const Burden& last = rounds.back();
  link = std::max(link, ended[0]) + rounds[rounds.size() - 2].outputs;
  link = std::max(link, ended[1] - kClosingWork * soft_maximum(last.work)) + last.outputs;
  return soft_maximum(std::array{link, ended[1] + kLateOutputs * last.outputs});
}

/// By worker: the room of two rounds in a row with which its workspace mostly stays under four
/// shards. No order of the rounds gets it under twice their mean.
std::vector<double> room_limits(const std::vector<Burden>& rounds) {
  constexpr double kRoomShards = 1.8;
  std::vector<double> limits(rounds.front().room.size());
  for (std::size_t worker = 0; worker < limits.size(); ++worker) {
    for (const Burden& round : rounds) {
      limits[worker] += 2 * round.room[worker] / static_cast<double>(rounds.size());
    }
    limits[worker] = std::max(limits[worker], kRoomShards);
  }
  return limits;
}

/// The shards over those limits.
double crowding(const std::vector<Burden>& rounds, std::span<const double> limits) {
  double excess = 0;
  for (std::size_t round = 1; round < rounds.size(); ++round) {
    for (std::size_t worker = 0; worker < limits.size(); ++worker) {
      excess += std::max(
          rounds[round - 1].room[worker] + rounds[round].room[worker] - limits[worker], 0.0);
    }
  }
  return excess;
}

std::vector<Burden> patch_burdens(const Problem& problem, const Nodes& nodes, const Deal& deal) {
  const auto& [patches, assignment] = deal;
  const Work work = work_by_owner(problem, patches);
  Traffic traffic(problem, nodes, patches);
  const double pair = 1 / static_cast<double>(busiest(work, assignment) + 1);
  const double row = 1 / static_cast<double>(traffic.all_rows(assignment) + 1);
  const double shard = static_cast<double>(problem.ranks()) /
                       static_cast<double>(problem.tokens() * problem.shape().planes() + 1);
  const std::vector<double> zeros(problem.ranks());
  std::vector<Burden> burdens(work.size(), {zeros, zeros});
  for (int patch = 0; patch < std::ssize(work); ++patch) {
    Burden& burden = burdens[patch];
    for (int owner = 0; owner < problem.ranks(); ++owner) {
      const int worker = assignment[patch][owner];
      burden.work[worker] += pair * static_cast<double>(work[patch][owner]);
      burden.outputs +=
          worker == owner ? 0 : row * static_cast<double>(patches[patch].rows(problem, owner));
    }
    std::int64_t all = 0;
    for (const auto& [worker, owners] : owners_by_worker(assignment[patch])) {
      const std::int64_t rows = traffic.rows(patch, worker, owners);
      all += rows;
      burden.room[worker] = shard * static_cast<double>(rows);
    }
    burden.inputs = row * static_cast<double>(all) - burden.outputs;
  }
  return burdens;
}

}  // namespace

void smooth_pipeline(const Problem& problem, const Nodes& nodes, const Deal& deal,
                     std::vector<Round>& rounds) {
  constexpr int kMostPatches = 128;
  constexpr int kMostPasses = 8;
  constexpr double kLeastGain = 1e-4;
  const int patches = static_cast<int>(deal.patches.size());
  // Whole planes all move the same rows, and dealing has already matched their work.
  if (has_whole_planes(deal) || rounds.size() < 2 || patches > kMostPatches ||
      problem.ranks() > kMostSmoothedRanks) {
    return;
  }
  const std::vector<Burden> burdens = patch_burdens(problem, nodes, deal);
  const std::vector<double> zeros(problem.ranks());
  const Burden nothing = {.work = zeros, .room = zeros, .patches = 0};
  std::vector<Burden> totals(rounds.size(), nothing);
  std::vector<int> round_of(patches);
  for (int round = 0; round < std::ssize(rounds); ++round) {
    for (const int patch : rounds[round]) {
      round_of[patch] = round;
      totals[round].exchange(totals[round], nothing, burdens[patch]);
    }
  }
  // All rows of an island go to its home, where those of a mesh are spread over its workers.
  const std::vector<double> limits =
      has_islands(deal) ? room_limits(totals) : std::vector<double>();
  // Crowding only adds, so it is left out where the duration alone reaches `bound`.
  const auto cost = [&](double bound) {
    constexpr double kCostOfShard = 0.02;
    const double time = duration(totals);
    return time < bound ? time + kCostOfShard * crowding(totals, limits) : time;
  };
  double best = cost(std::numeric_limits<double>::max());
  std::array spares = {nothing, nothing};
  // Puts `patch` into a round and `other`, which may be the same, into the one that it left.
  const auto attempt = [&](int patch, int round, int other) {
    const int home = round_of[patch];
    if (round == home || (other == patch && totals[home].patches == 1)) {
      return;
    }
    const Burden& back = other == patch ? nothing : burdens[other];
    spares[0].exchange(totals[home], burdens[patch], back);
    spares[1].exchange(totals[round], back, burdens[patch]);
    const auto toggle = [&] {
      std::swap(totals[home], spares[0]);
      std::swap(totals[round], spares[1]);
    };
    toggle();
    if (const double tried = cost(best); tried < best - kLeastGain) {
      best = tried;
      round_of[other] = home;
      round_of[patch] = round;
    } else {
      toggle();
    }
  };
  for (int turn = 0, in_vain = 0; turn < kMostPasses * patches && in_vain < patches; ++turn) {
    const int patch = turn % patches;
    const double before = best;
    for (int round = 0; round < std::ssize(rounds); ++round) {
      attempt(patch, round, patch);
    }
    for (int other = 0; other < patch; ++other) {
      attempt(patch, round_of[other], other);
    }
    in_vain = best == before ? in_vain + 1 : 0;
  }
  rounds.assign(rounds.size(), {});
  for (int patch = 0; patch < patches; ++patch) {
    rounds[round_of[patch]].push_back(patch);
  }
}

}  // namespace seqweave::planner
