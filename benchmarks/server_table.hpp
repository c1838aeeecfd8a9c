#pragma once

#include <fmt/format.h>

#include <span>

#include "topology/data.hpp"

namespace seqweave::benchmarks {

/// A row for each layer and a column for each server, with `compare(layer, server)` in the cells.
void print_gains(const auto& layers, std::span<const Topology> servers, const auto& compare) {
  std::string rule = "|---|";
  fmt::print("| ms, gain |");
  for (const Topology& server : servers) {
    fmt::print(" {} x `{}` |", server.ranks(), server.data().device_name);
    rule += "--:|";
  }
  fmt::print("\n{}\n", rule);
  for (const auto& layer : layers) {
    fmt::print("| {} |", layer.name);
    for (const Topology& server : servers) {
      fmt::print(" {} |", compare(layer, server));
    }
    fmt::print("\n");
  }
}

}  // namespace seqweave::benchmarks
