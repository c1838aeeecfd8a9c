// What finer plans gain `auto` on dense layers and servers of whole GPUs. All times are simulated.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>

#include "choice/choice.hpp"
#include "server_table.hpp"
#include "topology/data.hpp"

namespace seqweave::benchmarks {
namespace {

struct Layer {
  const char* name;
  std::int64_t tokens;
  Shape shape;
};

/// The time with `auto`, and its speed over the best candidate that is not refined.
std::string compare(const Layer& layer, const Topology& topology) {
  const TopologyData& machine = topology.data();
  const Route route = machine.connection(0, 1).peer_access ? Route::Direct : Route::Staged;
  Fabric fabric = Fabric::uniform(machine.ranks(), machine.sites.front().processors, route);
  choice::note_links(topology, fabric);
  const Placement placement = Placement::contiguous(layer.tokens, machine.ranks());
  const Problem problem(layer.shape, choice::holdings_of(placement), std::nullopt, placement);
  double coarse_seconds = std::numeric_limits<double>::max();
  for (const planner::Strategy strategy : choice::candidates(problem, fabric)) {
    const choice::Trial trial =
        choice::simulated(planner::make_plan(problem, fabric, {strategy}), topology);
    coarse_seconds = std::min(coarse_seconds, trial.timeline.seconds);
  }
  const double seconds = choice::try_strategy(problem, fabric, topology, {}).timeline.seconds;
  return fmt::format("{:.1f}, {:.2f}x", 1e3 * seconds, coarse_seconds / seconds);
}

void print_table() {
  const std::array<Layer, 6> layers = {
      {{"Wan 1.3B 480p", 32'760, {.heads = 12, .head_dim = 128}},
       {"Wan 14B 480p", 32'760, {.heads = 40, .head_dim = 128}},
       {"Wan 14B 720p", 75'600, {.heads = 40, .head_dim = 128}},
       {"CogVideoX-5B", 17'550, {.heads = 48, .head_dim = 64, .text_tokens = 226}},
       {"Flux 2048", 16'384, {.heads = 24, .head_dim = 128, .text_tokens = 512}},
       {"LTX 13B", 13'376, {.heads = 32, .head_dim = 128}}}};
  const std::array servers = {Topology::preset("pcie5", 4), Topology::preset("pcie5", 8),
                              Topology::preset("pcie4", 4, 1, "rtx4090"),
                              Topology::preset("pcie4", 8, 1, "rtx4090"),
                              Topology::preset("nvswitch", 8)};
  print_gains(layers, servers, compare);
}

}  // namespace
}  // namespace seqweave::benchmarks

int main() { seqweave::benchmarks::print_table(); }
