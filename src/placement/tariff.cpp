#include "placement/tariff.hpp"

#include <algorithm>
#include <cmath>

namespace seqweave::placement {
namespace {

constexpr std::int64_t kFastestLinkPrice = 16;

}  // namespace

double Traffic::objective(std::int64_t runs, double share) const {
  // Without this, nothing would be gained on the patterns for which Ulysses is cheapest.
  constexpr double kDemandWeight = 0.05;
  // Small enough only to break ties.
  constexpr double kRunWeight = 0.002;
  return hybrid + kDemandWeight * demand + kRunWeight * share * static_cast<double>(runs);
}

Tariff::Tariff(int ranks, const std::optional<Topology>& topology) : ranks_(ranks) {
  const auto price = [&](int sender, int receiver) -> std::int64_t {
    if (topology) {
      return std::llround(kFastestLinkPrice * topology->cost(sender, receiver));
    }
    return sender == receiver ? 0 : kFastestLinkPrice;
  };
  for (int size = 1; size <= ranks; ++size) {
    if (ranks % size != 0) {
      continue;
    }
    for (int member = 0; member < ranks; ++member) {
      if (member % size == 0) {
        groups_.push_back({meshes(), member, std::vector<std::int64_t>(ranks)});
      }
      group_of_.push_back(static_cast<int>(groups_.size()) - 1);
      for (int rank = 0; rank < ranks; ++rank) {
        groups_.back().prices[rank] += price(rank, member);
      }
    }
    group_sizes_.push_back(size);
  }
}

void Tariff::add(std::span<const std::int64_t> charges, double weight, Traffic& traffic) const {
  const auto alone = static_cast<double>(charges[0]);
  double least = alone;
  for (int mesh = 1; mesh < meshes(); ++mesh) {
    least = std::min(least, static_cast<double>(charges[mesh]) / group_sizes_[mesh]);
  }
  // A token is two rows: its key and value, or its query and output.
  const double scale = 2 * weight / kFastestLinkPrice;
  traffic.demand += scale * alone;
  traffic.hybrid += scale * least;
}

}  // namespace seqweave::placement
