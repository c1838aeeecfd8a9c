#include "planner/hybrid.hpp"

#include <iterator>
#include <limits>
#include <map>
#include <numeric>
#include <optional>

#include "planner/traffic.hpp"

namespace seqweave::planner {
namespace {

using Owners = std::vector<int>;

Owners consecutive(int first, int count) {
  Owners owners(count);
  std::iota(owners.begin(), owners.end(), first);
  return owners;
}

/// Some owners' queries of one plane.
struct Slices {
  int plane = 0;
  Owners owners;
};

class Balancer {
 public:
  explicit Balancer(const Problem& problem)
      : ranks_(problem.ranks()),
        traffic_(problem),
        work_(work_by_owner(problem)),
        jobs_(ranks_),
        loads_(ranks_) {}

  /// Gives each group's share of each plane to the lightest rank of the group.
  void deal() {
    std::vector<Slices> shares;
    for (int plane = 0; plane < std::ssize(work_); ++plane) {
      const int size = cheapest_group_size(plane);
      for (int first = 0; first < ranks_; first += size) {
        shares.push_back({plane, consecutive(first, size)});
      }
    }
    // Shares with no choice of worker go first, then the heaviest.
    std::ranges::stable_sort(shares, {}, [&](const Slices& share) {
      return std::pair(share.owners.size() > 1, -work(share));
    });
    for (const Slices& share : shares) {
      const int worker = std::ranges::min(share.owners, {}, [&](int rank) {
        return std::pair(loads_[rank], neighbours_load(rank));
      });
      give(worker, share);
    }
  }

  /// Moves work off the ranks that have more than `limit` times the mean, as cheaply as it can.
  void level(double limit, bool may_cost_bytes) {
    const auto total = static_cast<double>(std::reduce(loads_.begin(), loads_.end()));
    cap_ = static_cast<std::int64_t>(limit * total / ranks_);
    for (int moves = 0; moves < 8 * ranks_; ++moves) {
      std::optional<Move> best;
      for (int rank = 0; rank < ranks_ && !best; ++rank) {
        if (loads_[rank] > cap_) {
          best = best_move(rank, may_cost_bytes);
        }
      }
      if (!best) {
        return;
      }
      take(best->from, best->out);
      take(best->to, best->back);
      give(best->to, best->out);
      give(best->from, best->back);
    }
  }

  Assignment assignment() const {
    Assignment result(work_.size(), std::vector<int>(ranks_));
    for (int worker = 0; worker < ranks_; ++worker) {
      for (const auto& [plane, owners] : jobs_[worker]) {
        for (const int owner : owners) {
          result[plane][owner] = worker;
        }
      }
    }
    return result;
  }

 private:
  /// `out` goes one way and `back`, of another plane or empty, the other.
  struct Move {
    int from;
    int to;
    Slices out;
    Slices back;
  };

  int cheapest_group_size(int plane) {
    std::pair<std::int64_t, int> best = {std::numeric_limits<std::int64_t>::max(), 0};
    for (int size = 1; size <= ranks_; ++size) {
      if (ranks_ % size == 0) {
        std::int64_t rows = 0;
        for (int first = 0; first < ranks_; first += size) {
          rows += traffic_.rows(plane, first, consecutive(first, size));
        }
        best = std::min(best, {rows, size});
      }
    }
    return best.second;
  }

  /// The load of the half of the ranks that a rank is in. Sharing whole planes evenly between the
  /// halves leaves room for the planes that each half must attend for itself.
  std::int64_t neighbours_load(int rank) const {
    const auto middle = loads_.begin() + ranks_ / 2;
    return rank < ranks_ / 2 ? std::reduce(loads_.begin(), middle)
                             : std::reduce(middle, loads_.end());
  }

  std::int64_t work(const Slices& slices) const {
    std::int64_t total = 0;
    for (const int owner : slices.owners) {
      total += work_[slices.plane][owner];
    }
    return total;
  }

  const Owners& job(int worker, int plane) const {
    static const Owners none;
    const auto found = jobs_[worker].find(plane);
    return found == jobs_[worker].end() ? none : found->second;
  }

  Owners with(int worker, const Slices& slices) const {
    Owners owners;
    std::ranges::merge(job(worker, slices.plane), slices.owners, std::back_inserter(owners));
    return owners;
  }

  Owners without(int worker, const Slices& slices) const {
    Owners owners;
    std::ranges::set_difference(job(worker, slices.plane), slices.owners,
                                std::back_inserter(owners));
    return owners;
  }

  void give(int worker, const Slices& slices) {
    set_job(worker, slices.plane, with(worker, slices));
    loads_[worker] += work(slices);
  }

  void take(int worker, const Slices& slices) {
    set_job(worker, slices.plane, without(worker, slices));
    loads_[worker] -= work(slices);
  }

  void set_job(int worker, int plane, Owners owners) {
    if (owners.empty()) {
      jobs_[worker].erase(plane);
    } else {
      jobs_[worker][plane] = std::move(owners);
    }
  }

  /// The rows that handing `slices` on adds to the links.
  std::int64_t extra_rows(int from, int to, const Slices& slices) {
    const int plane = slices.plane;
    return traffic_.rows(plane, from, without(from, slices)) +
           traffic_.rows(plane, to, with(to, slices)) -
           traffic_.rows(plane, from, job(from, plane)) - traffic_.rows(plane, to, job(to, plane));
  }

  /// A worker's jobs, whole and by their first and last owners. Planes that look alike are
  /// offered once.
  std::vector<Slices> offers(int worker) const {
    std::vector<Slices> found;
    std::map<std::pair<Owners, std::vector<std::int64_t>>, int> seen;
    for (const auto& [plane, owners] : jobs_[worker]) {
      if (!seen.emplace(std::pair(owners, work_[plane]), plane).second) {
        continue;
      }
      found.push_back({plane, owners});
      for (std::ptrdiff_t count = 1; count < std::ssize(owners); count += 1 + count / 4) {
        found.push_back({plane, {owners.begin(), owners.begin() + count}});
        found.push_back({plane, {owners.end() - count, owners.end()}});
      }
    }
    return found;
  }

  /// The move that adds the fewest rows for the excess that it removes.
  std::optional<Move> best_move(int from, bool may_cost_bytes) {
    constexpr std::size_t kMostReceivers = 8;
    Owners receivers = consecutive(0, ranks_);
    std::ranges::stable_sort(receivers, {}, [&](int rank) { return loads_[rank]; });
    receivers.resize(std::min(receivers.size(), kMostReceivers));
    // Squares let a large excess be spread over ranks that then pass it on.
    const auto excess = [&](std::int64_t load) {
      const auto over = static_cast<double>(std::max<std::int64_t>(load - cap_, 0));
      return over * over;
    };

    std::optional<Move> best;
    double best_price = std::numeric_limits<double>::max();
    const std::vector<Slices> outs = offers(from);
    for (const int to : receivers) {
      if (loads_[to] >= loads_[from]) {
        break;
      }
      std::vector<Slices> backs = offers(to);
      backs.emplace_back();
      std::vector<std::optional<std::int64_t>> back_rows(backs.size());
      for (const Slices& out : outs) {
        std::optional<std::int64_t> out_rows;
        for (std::size_t index = 0; index < backs.size(); ++index) {
          const Slices& back = backs[index];
          const std::int64_t shift = work(out) - work(back);
          const double gain = excess(loads_[from]) + excess(loads_[to]) -
                              excess(loads_[from] - shift) - excess(loads_[to] + shift);
          if (gain <= 0 || shift == loads_[from] - loads_[to] ||
              (back.plane == out.plane && !back.owners.empty())) {
            continue;
          }
          out_rows = out_rows ? *out_rows : extra_rows(from, to, out);
          back_rows[index] = back_rows[index] ? *back_rows[index] : extra_rows(to, from, back);
          // Shards differ a little in size, so even a change of worker within a group costs some.
          const std::int64_t free_rows = traffic_.query_rows(from, {to}) / 16;
          const std::int64_t rows =
              std::max<std::int64_t>(*out_rows + *back_rows[index] - free_rows, 0);
          const double price = static_cast<double>(rows + 1) / gain;
          if ((may_cost_bytes || rows == 0) && price < best_price) {
            best = {from, to, out, back};
            best_price = price;
          }
        }
      }
    }
    return best;
  }

  int ranks_;
  Traffic traffic_;
  PlaneTable<std::int64_t> work_;
  std::vector<std::map<int, Owners>> jobs_;  ///< By worker and plane.
  std::vector<std::int64_t> loads_;
  std::int64_t cap_ = 0;
};

}  // namespace

Assignment assign_hybrid(const Problem& problem) {
  constexpr double kWanted = 1.005;
  constexpr double kTolerated = 1.04;
  Balancer balancer(problem);
  balancer.deal();
  balancer.level(kWanted, false);
  balancer.level(kTolerated, true);
  balancer.level(kWanted, false);
  return balancer.assignment();
}

}  // namespace seqweave::planner
