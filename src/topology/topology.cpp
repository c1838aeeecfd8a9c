#include <algorithm>
#include <map>
#include <set>

#include "base/fail.hpp"
#include "base/limits.hpp"
#include "topology/data.hpp"

namespace seqweave {
namespace {

/// Between two ranks alone, except that a NIC is divided between its ranks.
double pair_gb_per_s(const TopologyData& data, int sender, int receiver) {
  const Site& from = data.sites[sender];
  const Site& to = data.sites[receiver];
  const Rates& rates = data.rates;
  const double pcie = std::min(rates.up_gb_per_s, rates.down_gb_per_s);
  if (from.node != to.node) {
    return std::min(pcie, rates.nic_gb_per_s / data.nic_sharers[sender]);
  }
  if (const int links = data.connection(sender, receiver).nvlinks; links > 0) {
    return links * rates.nvlink_gb_per_s;
  }
  return from.socket == to.socket ? pcie : std::min(pcie, rates.socket_gb_per_s);
}

std::string count_of(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::size_t count_distinct(const TopologyData& data, int Site::* part) {
  const std::vector<int> firsts = data.first_sharers(part);
  return std::set(firsts.begin(), firsts.end()).size();
}

/// How the ranks of a node reach each other.
std::string describe_links(const TopologyData& data) {
  std::set<std::string_view> kinds;
  for (int sender = 0; sender < data.ranks(); ++sender) {
    for (int receiver = 0; receiver < data.ranks(); ++receiver) {
      if (sender != receiver && data.sites[sender].node == data.sites[receiver].node) {
        const Connection connection = data.connection(sender, receiver);
        const char* const pcie = connection.peer_access ? "PCIe peer access" : "host staging";
        kinds.insert(connection.nvlinks > 0 ? "NVLink" : pcie);
      }
    }
  }
  std::string text;
  for (const std::string_view kind : kinds) {
    text += fmt::format(", {}", kind);
  }
  return text;
}

}  // namespace

std::vector<int> TopologyData::first_sharers(int Site::* part) const {
  std::map<std::pair<int, int>, int> known;
  std::vector<int> firsts(sites.size());
  for (int rank = 0; rank < ranks(); ++rank) {
    firsts[rank] = known.try_emplace({sites[rank].node, sites[rank].*part}, rank).first->second;
  }
  return firsts;
}

std::vector<int> number_sockets(const TopologyData& data) {
  std::vector<int> sockets = data.first_sharers(&Site::socket);
  for (int sender = 0; sender < data.ranks(); ++sender) {
    for (int receiver = 0; receiver < sender; ++receiver) {
      if (const int joined = sockets[sender];
          joined != sockets[receiver] && data.connection(sender, receiver).nvlinks > 0) {
        std::ranges::replace(sockets, joined, sockets[receiver]);
      }
    }
  }
  return sockets;
}

std::vector<bool> find_pcie_neighbours(const TopologyData& data) {
  const std::vector<int> sockets = data.first_sharers(&Site::socket);
  std::vector<bool> neighbours;
  for (int sender = 0; sender < data.ranks(); ++sender) {
    for (int receiver = 0; receiver < data.ranks(); ++receiver) {
      neighbours.push_back(data.kind == DeviceKind::Cuda && sockets[sender] == sockets[receiver] &&
                           data.sites[sender].device != data.sites[receiver].device &&
                           data.connection(sender, receiver).nvlinks == 0);
    }
  }
  return neighbours;
}

Topology first_ranks(const Topology& topology, int count) {
  TopologyData part = topology.data();
  part.sites.resize(count);
  part.connections.clear();
  for (int sender = 0; sender < count; ++sender) {
    for (int receiver = 0; receiver < count; ++receiver) {
      part.connections.push_back(topology.data().connection(sender, receiver));
    }
  }
  return finish_topology(std::move(part));
}

Topology finish_topology(TopologyData data) {
  std::map<int, int> numbers;
  for (Site& site : data.sites) {
    site.node = numbers.try_emplace(site.node, numbers.size()).first->second;
  }
  const std::vector<int> nics = data.first_sharers(&Site::nic);
  data.nic_sharers.clear();
  for (const int nic : nics) {
    data.nic_sharers.push_back(static_cast<int>(std::ranges::count(nics, nic)));
  }
  data.fastest_gb_per_s = 0;
  for (int sender = 0; sender < data.ranks(); ++sender) {
    for (int receiver = 0; receiver < data.ranks(); ++receiver) {
      const double rate = sender == receiver ? 0 : pair_gb_per_s(data, sender, receiver);
      data.fastest_gb_per_s = std::max(data.fastest_gb_per_s, rate);
    }
  }
  return Topology(std::make_shared<const TopologyData>(std::move(data)));
}

void check_cluster_size(int gpus, int nodes) {
  if (gpus < 1 || nodes < 1 || std::int64_t{gpus} * nodes > kMaxRanks) {
    fail("gpus is {} and nodes is {}; expected at least 1 of each and at most {} GPUs in all", gpus,
         nodes, kMaxRanks);
  }
}

Topology make_cluster(const TopologyData& node, int nodes, int nics) {
  const int gpus = node.ranks();
  check_cluster_size(gpus, nodes);
  TopologyData cluster = node;
  cluster.sites.resize(static_cast<std::size_t>(gpus) * nodes);
  cluster.connections.assign(cluster.sites.size() * cluster.sites.size(), {});
  for (int rank = 0; rank < cluster.ranks(); ++rank) {
    const int local = rank % gpus;
    cluster.sites[rank] = node.sites[local];
    cluster.sites[rank].node = rank / gpus;
    cluster.sites[rank].nic = local * nics / gpus;
    for (int peer = 0; peer < gpus; ++peer) {
      cluster.connection(rank, rank - local + peer) = node.connection(local, peer);
    }
  }
  return finish_topology(std::move(cluster));
}

int Topology::ranks() const { return data_->ranks(); }

int Topology::nodes() const { return std::ranges::max(data_->sites, {}, &Site::node).node + 1; }

const std::vector<std::string>& Topology::notes() const { return data_->notes; }

std::string Topology::describe() const {
  const TopologyData& data = *data_;
  std::string text = count_of(data.sites.size(), "rank") + " on ";
  if (data.kind == DeviceKind::Cpu) {
    text += "the CPU";
  } else {
    text +=
        fmt::format("{} x {}{}, {}", count_distinct(data, &Site::device), data.device_name,
                    describe_links(data), count_of(count_distinct(data, &Site::socket), "socket"));
  }
  if (nodes() > 1) {
    text += fmt::format(", {} nodes, {} of {:.3g} GB/s", nodes(),
                        count_of(count_distinct(data, &Site::nic), "NIC"), data.rates.nic_gb_per_s);
  }
  return text + (data.calibrated ? "; calibrated" : "; estimated rates");
}

double Topology::cost(int sender, int receiver) const {
  if (std::min(sender, receiver) < 0 || std::max(sender, receiver) >= ranks()) {
    fail("sender is {} and receiver is {}; expected 0 to {}", sender, receiver, ranks() - 1);
  }
  return sender == receiver ? 0 : data_->fastest_gb_per_s / pair_gb_per_s(*data_, sender, receiver);
}

}  // namespace seqweave
