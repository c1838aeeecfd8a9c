#pragma once

#include <string_view>

#include "topology/data.hpp"

// Estimates for hardware that has not been calibrated. docs/topology.md gives their sources.

namespace seqweave {

struct Card {
  std::string_view name;
  int compute_capability;
  int multiprocessors;
  double attention_tflops;
  double memory_gb_per_s;
  int pcie_generation;
  bool peer_access;  ///< Over PCIe, with the stock driver.
};

/// Throws, listing the known names, if there is no such card.
const Card& find_card(std::string_view name);

/// The known card that is most like a GPU.
const Card& nearest_card(int compute_capability, int multiprocessors);

Rates estimate_rates(const Card& card, int pcie_generation, int pcie_lanes = 16);
Rates estimate_cpu_rates();

/// One NIC with RDMA whose speed is unknown. Without RDMA, the estimates have a TCP connection.
constexpr double kRdmaNicGbPerS = 24;

}  // namespace seqweave
