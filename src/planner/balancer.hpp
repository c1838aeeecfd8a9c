#pragma once

#include <array>
#include <map>
#include <optional>

#include "planner/traffic.hpp"

namespace seqweave::planner {

/// Some owners' queries of one patch. The owners are sorted.
struct Share {
  int patch = 0;
  Ranks owners;
};

/// Keeps who attends which shares, and evens out their work at the least price in traffic.
class Balancer {
 public:
  Balancer(const Problem& problem, const Nodes& nodes, const Work& work, Traffic& traffic);

  std::int64_t work(const Share& share) const;
  std::int64_t load(int worker) const { return loads_[worker]; }
  std::int64_t node_load(int node) const { return node_loads_[node]; }
  double mean_load() const { return mean_load_; }

  void give(int worker, const Share& share);

  /// Moves work off the ranks that have more than `limit` times the mean, as cheaply as it can.
  void level(double limit, bool may_cost_bytes);

  /// Shares that were not given have worker 0.
  Assignment assignment() const;

 private:
  /// The owners whose queries a worker or a node attends, by patch.
  using Jobs = std::map<int, Ranks>;

  /// `out` goes one way and `back`, of another patch or empty, the other.
  struct Move {
    int from;
    int to;
    Share out;
    Share back;
  };

  /// The giver, the taker, and the first owner and the size of a share that is on offer.
  using Handover = std::array<int, 4>;

  void take(int worker, const Share& share);
  void forget(int worker, int patch);
  std::int64_t extra_price(int from, int to, const Share& share);
  const std::vector<Share>& offers(int worker);
  Ranks receivers(int from) const;
  std::optional<Move> best_move(int from, bool may_cost_bytes);

  const Problem& problem_;
  const Nodes& nodes_;
  const Work& work_;
  Traffic& traffic_;
  std::vector<Jobs> jobs_;
  std::vector<Jobs> node_jobs_;
  std::vector<std::int64_t> loads_;
  std::vector<std::int64_t> node_loads_;
  // A move leaves most of these as they were.
  std::vector<std::vector<Share>> offers_;                      ///< By worker; empty if unknown.
  std::vector<std::map<Handover, std::int64_t>> extra_prices_;  ///< By patch.
  double mean_load_;
  std::int64_t cap_ = 0;
  std::int64_t effort_ = 0;  ///< What `level` has left; counted, so that all ranks stop alike.
};

}  // namespace seqweave::planner
