#include "planner/pipeline.hpp"

#include <array>
#include <cmath>
#include <span>

#include "planner/traffic.hpp"

namespace seqweave::planner {
namespace {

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

/// Nearly the largest, but it also falls when only one of several equals does.
double soft_maximum(std::span<const double> values) {
  double sum = 0;
  for (const double value : values) {
    const double fourth = (value * value) * (value * value);
    sum += fourth * fourth;
  }
  return std::sqrt(std::sqrt(std::sqrt(sum / static_cast<double>(values.size()))));
}

/// A round takes as long as its busiest worker, or as the transfers that run beside it.
double duration(const std::vector<Burden>& rounds) {
  double total = rounds.front().inputs + rounds.back().outputs;
  for (std::size_t round = 0; round < rounds.size(); ++round) {
    const double link = (round + 1 < rounds.size() ? rounds[round + 1].inputs : 0) +
                        (round > 0 ? rounds[round - 1].outputs : 0);
    total += soft_maximum(std::array{soft_maximum(rounds[round].work), link});
  }
  return total;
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
  constexpr int kMostRanks = 16;
  constexpr int kMostPasses = 8;
  constexpr double kLeastGain = 1e-4;
  const int planes = problem.shape().planes();
  // Whole planes all move the same rows, and dealing has already matched their work.
  const bool whole = std::ranges::all_of(assignment, [](const std::vector<int>& workers) {
    return std::ranges::count(workers, workers.front()) == std::ssize(workers);
  });
  if (whole || rounds.size() < 2 || planes > kMostPlanes || problem.ranks() > kMostRanks) {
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
