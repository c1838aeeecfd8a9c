#include "planner/pipeline.hpp"

#include <array>
#include <numeric>
#include <span>

#include "planner/traffic.hpp"

namespace seqweave::planner {
namespace {

constexpr int kMostSmoothedRanks = 16;

/// What a plane or a round asks for, as shares of the whole call. Transfers count as taking as long
/// as arithmetic does: where either is much longer, the order makes little difference.
struct Burden {
  std::vector<double> work;  ///< By worker.
  double inputs = 0;
  double outputs = 0;
  int planes = 1;

  void add(const Burden& other, int times) {
    for (std::size_t worker = 0; worker < work.size(); ++worker) {
      work[worker] += times * other.work[worker];
    }
    inputs += times * other.inputs;
    outputs += times * other.outputs;
    planes += times * other.planes;
  }
};

/// Between the largest and the mean, so that it also falls when only one of several equals does.
double soft_maximum(std::span<const double> values) {
  const double mean =
      std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
  return std::midpoint(mean, std::ranges::max(values));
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

std::vector<Burden> plane_burdens(const Problem& problem, const Nodes& nodes,
                                  const Assignment& assignment) {
  const Work work = work_by_owner(problem);
  Traffic traffic(problem, nodes);
  const double pair = 1 / static_cast<double>(busiest(work, assignment) + 1);
  const double row = 1 / static_cast<double>(traffic.all_rows(assignment) + 1);
  std::vector<Burden> burdens(work.size(), {std::vector<double>(problem.ranks())});
  for (int plane = 0; plane < std::ssize(work); ++plane) {
    Burden& burden = burdens[plane];
    for (int owner = 0; owner < problem.ranks(); ++owner) {
      const int worker = assignment[plane][owner];
      burden.work[worker] += pair * static_cast<double>(work[plane][owner]);
      burden.outputs += worker == owner ? 0 : row * static_cast<double>(problem.shard(owner).rows);
    }
    burden.inputs =
        row * static_cast<double>(traffic.plane_rows(plane, assignment[plane])) - burden.outputs;
  }
  return burdens;
}

}  // namespace

void smooth_pipeline(const Problem& problem, const Nodes& nodes, const Assignment& assignment,
                     std::vector<Planes>& rounds) {
  constexpr int kMostPlanes = 64;
  constexpr int kMostPasses = 8;
  constexpr double kLeastGain = 1e-4;
  const int planes = problem.shape().planes();
  // Whole planes all move the same rows, and dealing has already matched their work.
  if (has_whole_planes(assignment) || rounds.size() < 2 || planes > kMostPlanes ||
      problem.ranks() > kMostSmoothedRanks) {
    return;
  }
  const std::vector<Burden> burdens = plane_burdens(problem, nodes, assignment);
  std::vector<Burden> totals(rounds.size(), {std::vector<double>(problem.ranks()), 0, 0, 0});
  std::vector<int> round_of(planes);
  for (int round = 0; round < std::ssize(rounds); ++round) {
    for (const int plane : rounds[round]) {
      round_of[plane] = round;
      totals[round].add(burdens[plane], 1);
    }
  }
  const auto move = [&](int plane, int round) {
    totals[round_of[plane]].add(burdens[plane], -1);
    totals[round].add(burdens[plane], 1);
    round_of[plane] = round;
  };
  double best = duration(totals);
  // Puts `plane` into a round and `other`, which may be the same, into the one that it left.
  const auto attempt = [&](int plane, int round, int other) {
    const int home = round_of[plane];
    move(other, home);
    move(plane, round);
    const double tried = duration(totals);
    if (tried < best - kLeastGain && totals[home].planes > 0) {
      best = tried;
    } else {
      move(other, round);
      move(plane, home);
    }
  };
  for (int pass = 0; pass < kMostPasses; ++pass) {
    const double before = best;
    for (int plane = 0; plane < planes; ++plane) {
      for (int round = 0; round < std::ssize(rounds); ++round) {
        attempt(plane, round, plane);
      }
      for (int other = 0; other < plane; ++other) {
        attempt(plane, round_of[other], other);
      }
    }
    if (best == before) {
      break;
    }
  }
  rounds.assign(rounds.size(), {});
  for (int plane = 0; plane < planes; ++plane) {
    rounds[round_of[plane]].push_back(plane);
  }
}

}  // namespace seqweave::planner
