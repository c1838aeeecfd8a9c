// What `auto` gains where peers take turns at a receiver's PCIe link. All times are simulated.

#include <fmt/format.h>

#include <array>

#include "choice/choice.hpp"
#include "server_table.hpp"
#include "topology/data.hpp"

namespace seqweave::benchmarks {
namespace {

enum class Sparsity : std::uint8_t { Dense, Windows, PlacedWindows };

struct Layer {
  const char* name;
  masks::Extent grid;
  std::int64_t heads;
  Sparsity sparsity;
};

/// The time with turns, and the speed over the best plan without.
std::string compare(const Layer& layer, const Topology& topology) {
  const int ranks = topology.ranks();
  const std::int64_t tokens = layer.grid[0] * layer.grid[1] * layer.grid[2];
  std::optional<BlockMask> mask;
  if (layer.sparsity != Sparsity::Dense) {
    mask = masks::sliding_tile(layer.grid, {6, 8, 8}, {{3, 3, 3}});
  }
  const Placement placement = layer.sparsity == Sparsity::PlacedWindows
                                  ? place(std::vector{mask}, ranks, {tokens, topology})
                                  : Placement::contiguous(tokens, ranks, mask);
  const Problem problem({.heads = layer.heads, .head_dim = 128}, choice::holdings_of(placement),
                        mask, placement);
  Fabric fabric = Fabric::uniform(ranks, topology.data().sites.front().processors, Route::Direct);
  choice::note_links(topology, fabric);
  const double seconds = choice::try_strategy(problem, fabric, topology, {}).timeline.seconds;
  fabric.saturating.clear();
  const double without = choice::try_strategy(problem, fabric, topology, {}).timeline.seconds;
  return fmt::format("{:.1f}, {:.2f}x", 1e3 * seconds, without / seconds);
}

void print_table() {
  constexpr masks::Extent k480p = {21, 30, 52};
  constexpr masks::Extent k720p = {21, 45, 80};
  const std::array<Layer, 6> layers = {
      {{"Wan 14B 480p, dense", k480p, 40, Sparsity::Dense},
       {"With windows", k480p, 40, Sparsity::Windows},
       {"With windows, placed", k480p, 40, Sparsity::PlacedWindows},
       {"Wan 14B 720p, dense", k720p, 40, Sparsity::Dense},
       {"With windows", k720p, 40, Sparsity::Windows},
       {"With windows, placed", k720p, 40, Sparsity::PlacedWindows}}};
  const std::array servers = {Topology::preset("pcie5", 4), Topology::preset("pcie5", 8),
                              Topology::preset("pcie4", 4, 1, "l40s"),
                              Topology::preset("pcie4", 8, 1, "l40s")};
  print_gains(layers, servers, compare);
}

}  // namespace
}  // namespace seqweave::benchmarks

int main() { seqweave::benchmarks::print_table(); }
