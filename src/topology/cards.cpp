#include "topology/cards.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/fail.hpp"

namespace seqweave {
namespace {

constexpr std::array<Card, 6> kCards = {{{"a100", 80, 108, 200, 850, 4, true},
                                         {"h100", 90, 132, 650, 1400, 5, true},
                                         {"h100-pcie", 90, 114, 450, 850, 5, true},
                                         {"l40s", 89, 142, 190, 360, 4, true},
                                         {"rtx4090", 89, 128, 150, 430, 4, false},
                                         {"rtx5090", 120, 170, 190, 750, 5, false}}};

/// GB/s with 16 lanes, and between the sockets of a server of that time.
struct Generation {
  double one_way;
  double duplex;
  double sockets;
};

constexpr int kOldestGeneration = 3;
constexpr std::array<Generation, 3> kGenerations = {{{12, 10, 10}, {24, 19, 16}, {50, 40, 22}}};

constexpr double kTcpGbPerS = 1.2;

}  // namespace

const Card& find_card(std::string_view name) {
  const auto* const card = std::ranges::find(kCards, name, &Card::name);
  if (card == kCards.end()) {
    fail("card is '{}'; expected a100, h100, h100-pcie, l40s, rtx4090 or rtx5090", name);
  }
  return *card;
}

const Card& nearest_card(int compute_capability, int multiprocessors) {
  return *std::ranges::min_element(kCards, {}, [&](const Card& card) {
    return std::pair(std::abs(card.compute_capability - compute_capability),
                     std::abs(card.multiprocessors - multiprocessors));
  });
}

Rates estimate_rates(const Card& card, int pcie_generation, int pcie_lanes) {
  const Generation& pcie = kGenerations.at(
      std::clamp<int>(pcie_generation - kOldestGeneration, 0, kGenerations.size() - 1));
  const double width = pcie_lanes / 16.0;
  return {.processors = static_cast<double>(card.multiprocessors),
          .attention_tflops = card.attention_tflops,
          .memory_gb_per_s = card.memory_gb_per_s,
          .up_gb_per_s = pcie.one_way * width,
          .down_gb_per_s = pcie.one_way * width,
          .duplex_gb_per_s = pcie.duplex * width,
          .nvlink_gb_per_s = card.compute_capability < 90 ? 22.9 : 20.9,
          .socket_gb_per_s = pcie.sockets,
          .host_memory_gb_per_s = 200,
          .nic_gb_per_s = kTcpGbPerS,
          .call_us = 5,
          .start_us = 6,
          .piece_us = 1,
          .network_us = 15};
}

Rates estimate_cpu_rates() {
  // A rank copies with its own thread, so its "link" is what one core can move.
  constexpr double kCopyGbPerS = 8;
  return {.processors = 1,
          .attention_tflops = 0.05,
          .memory_gb_per_s = kCopyGbPerS,
          .up_gb_per_s = kCopyGbPerS,
          .down_gb_per_s = kCopyGbPerS,
          .duplex_gb_per_s = kCopyGbPerS,
          .nvlink_gb_per_s = kCopyGbPerS,
          .socket_gb_per_s = 16,
          .host_memory_gb_per_s = 200,
          .nic_gb_per_s = kTcpGbPerS,
          .call_us = 0.1,
          .start_us = 1,
          .piece_us = 0.1,
          .network_us = 50};
}

}  // namespace seqweave
