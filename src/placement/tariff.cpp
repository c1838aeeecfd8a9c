#include "placement/tariff.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "problem/islands.hpp"
#include "topology/data.hpp"

namespace seqweave::placement {
namespace {

constexpr std::int64_t kFastestLinkPrice = 64;

Tariff::Prices link_prices(const Topology& topology) {
  return [&topology, sockets = number_sockets(topology.data())](int sender, int receiver) {
    // All GPUs share the link between sockets, which one pair's rate does not show. At the
    // planner's price of 2, islands often get homes whose work must then be evened out across it.
    const double least = sockets[sender] == sockets[receiver] ? 0 : 3;
    return std::llround(kFastestLinkPrice * std::max(topology.cost(sender, receiver), least));
  };
}

/// Whether `holds` for the connection of any two ranks on different devices.
template <class Holds>
bool any_pair(const TopologyData& data, const Holds& holds) {
  for (int sender = 0; sender < data.ranks(); ++sender) {
    for (int receiver = 0; receiver < data.ranks(); ++receiver) {
      const Site& from = data.sites[sender];
      const Site& to = data.sites[receiver];
      if ((from.node != to.node || from.device != to.device) &&
          holds(data.connection(sender, receiver))) {
        return true;
      }
    }
  }
  return false;
}

/// All the ranks, unless the nodes are equal runs of them.
int node_size(const Topology& topology) {
  const int size = topology.ranks() / topology.nodes();
  for (int rank = 0; rank < topology.ranks(); ++rank) {
    if (topology.data().sites[rank].node != rank / size) {
      return topology.ranks();
    }
  }
  return size;
}

Tariff::Prices prices_by_half(int ranks, std::int64_t between) {
  return [=](int sender, int receiver) {
    const std::int64_t within = sender == receiver ? 0 : kFastestLinkPrice;
    return 2 * sender / ranks == 2 * receiver / ranks ? within : between;
  };
}

}  // namespace

double Traffic::objective(std::int64_t runs, double share) const {
  // Without this, nothing would be gained on the patterns for which Ulysses is cheapest.
  constexpr double kDemandWeight = 0.05;
  // Small enough only to break ties.
  constexpr double kRunWeight = 0.002;
  return hybrid + kDemandWeight * demand + kRunWeight * share * static_cast<double>(runs);
}

Tariff::Tariff(int ranks, const std::optional<Topology>& topology)
    : Tariff(ranks, topology ? link_prices(*topology) : prices_by_half(ranks, kFastestLinkPrice),
             topology ? node_size(*topology) : ranks) {
  if (topology) {
    const TopologyData& data = topology->data();
    has_peer_access_ = any_pair(data, [](Connection link) { return link.peer_access; });
    has_only_nvlink_ =
        has_peer_access_ && !any_pair(data, [](Connection link) { return link.nvlinks == 0; });
  }
}

Tariff Tariff::of_unknown_machine(int ranks) {
  constexpr int kMostRanksOnOneSocket = 4;
  return {ranks,
          prices_by_half(
              ranks, ranks > kMostRanksOnOneSocket ? kFastestLinkPrice * 9 / 8 : kFastestLinkPrice),
          ranks};
}

Tariff::Tariff(int ranks, const Prices& price, int node_size)
    : ranks_(ranks), node_size_(node_size) {
  const Prices crossing = [&](int sender, int receiver) {
    return sender / node_size == receiver / node_size ? 0
                                                      : price(sender, receiver) - kFastestLinkPrice;
  };
  const Prices passing_on = [&](int sender, int receiver) {
    return price(sender, receiver) - crossing(sender, receiver);
  };
  for (int size = 1; size <= ranks; ++size) {
    if (ranks % size == 0) {
      add_mesh(size, node_size % size == 0 ? passing_on : price);
    }
  }
  if (node_size < ranks) {
    add_mesh(node_size, crossing);
  }
}

void Tariff::add_mesh(int size, const Prices& price) {
  for (int member = 0; member < ranks_; ++member) {
    if (member % size == 0) {
      groups_.push_back({meshes(), member, std::vector<std::int64_t>(ranks_)});
    }
    group_of_.push_back(static_cast<int>(groups_.size()) - 1);
    for (int rank = 0; rank < ranks_; ++rank) {
      groups_.back().prices[rank] += price(rank, member);
    }
  }
  group_sizes_.push_back(size);
}

std::int64_t Tariff::island_charge(std::span<const std::int64_t> held) const {
  const auto& prices = groups_[std::ranges::max_element(held) - held.begin()].prices;
  // Queries count like keys.
  return 2 * std::inner_product(prices.begin(), prices.end(), held.begin(), std::int64_t{0});
}

void Tariff::add(std::span<const std::int64_t> charges, std::optional<std::int64_t> islands,
                 double weight, Traffic& traffic) const {
  const bool has_nodes = node_size_ < ranks_;
  const double crossing = has_nodes ? static_cast<double>(charges.back()) / node_size_ : 0;
  const double alone = static_cast<double>(charges[0]) + crossing;
  // Homes are seldom shared out evenly between nodes, and evening them out then costs what they
  // save.
  double least = islands && !has_nodes
                     ? std::min(alone, kIslandMarkup * static_cast<double>(*islands))
                     : alone;
  for (int mesh = 1; mesh < meshes() - (has_nodes ? 1 : 0); ++mesh) {
    const int size = group_sizes_[mesh];
    least = std::min(
        least, static_cast<double>(charges[mesh]) / size + (node_size_ % size == 0 ? crossing : 0));
  }
  // A token is two rows: its key and value, or its query and output.
  const double scale = 2 * weight / kFastestLinkPrice;
  traffic.demand += scale * alone;
  traffic.hybrid += scale * least;
}

}  // namespace seqweave::placement
