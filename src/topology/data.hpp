#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "seqweave/topology.hpp"

namespace seqweave {

/// How fast each device and each kind of link is. Links are rated in one direction.
struct Rates {
  double processors = 1;        ///< Those that reach the next two rates together.
  double attention_tflops = 0;  ///< Dense, with heads of 128.
  double memory_gb_per_s = 0;   ///< Bytes copied within a device.
  double up_gb_per_s = 0;       ///< PCIe, towards the host.
  double down_gb_per_s = 0;
  double duplex_gb_per_s = 0;  ///< PCIe at the host, each way while both ways are busy.
  double nvlink_gb_per_s = 0;  ///< One link of a bundle.
  double socket_gb_per_s = 0;
  double host_memory_gb_per_s = 0;  ///< Reads and writes of one socket together.
  double nic_gb_per_s = 0;
  double call_us = 0;     ///< What the host takes to enqueue an operation.
  double start_us = 0;    ///< From the end of one operation to the start of one that waits for it.
  double piece_us = 0;    ///< What a copy engine takes for each separate run of bytes.
  double network_us = 0;  ///< The latency between nodes.
};

/// Where a rank is. Ranks of one node that have the same number for something share it.
struct Site {
  int node = 0;
  int socket = 0;
  int uplink = 0;  ///< The host's PCIe port. The devices behind a switch have the same.
  int device = 0;
  int nic = 0;
  int processors = 1;  ///< Its own multiprocessors or threads.
};

/// What joins a rank to another of its node.
struct Connection {
  bool peer_access = false;
  std::uint8_t nvlinks = 0;
};

constexpr int kMostNvlinks = 72;

struct TopologyData {
  std::string device_name;
  DeviceKind kind = DeviceKind::Cuda;
  bool calibrated = false;
  Rates rates;
  std::vector<Site> sites;              ///< By rank.
  std::vector<Connection> connections;  ///< By sender * ranks + receiver.
  std::vector<std::string> notes;
  // `finish_topology` fills these in.
  double fastest_gb_per_s = 0;   ///< Of any pair.
  std::vector<int> nic_sharers;  ///< By rank: how many ranks use its NIC.

  int ranks() const { return static_cast<int>(sites.size()); }
  Connection& connection(int sender, int receiver) {
    return connections[sender * ranks() + receiver];
  }
  Connection connection(int sender, int receiver) const {
    return connections[sender * ranks() + receiver];
  }

  /// By rank, the lowest rank of its node with the same `part`.
  std::vector<int> first_sharers(int Site::* part) const;
};

/// Numbers the nodes from 0 in the order of their first ranks.
Topology finish_topology(TopologyData data);

/// By rank, a number for its socket. Sockets that an NVLink joins have the same.
std::vector<int> number_sockets(const TopologyData& data);

/// Like `connections`: whether the two are GPUs of one socket that only PCIe joins.
std::vector<bool> find_pcie_neighbours(const TopologyData& data);

Topology first_ranks(const Topology& topology, int count);

/// Throws unless so many nodes of so many GPUs are a possible group.
void check_cluster_size(int gpus, int nodes);

/// `nodes` copies of one node, whose ranks are spread evenly over its `nics`.
Topology make_cluster(const TopologyData& node, int nodes, int nics);

}  // namespace seqweave
