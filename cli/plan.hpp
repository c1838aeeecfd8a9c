#pragma once

#include "cli/run.hpp"

namespace seqweave::cli {

/// The flags of `seqweave plan`.
struct PlanFlags {
  RunOptions layer;  ///< Those that it shares with `seqweave run`.
  std::optional<double> top_k;
  std::optional<double> top_p;
  std::optional<std::string> topology;
  std::optional<int> gpus;
  std::optional<int> nodes;
  std::optional<std::string> card;
  std::string placement = "contiguous";
  std::optional<std::string> trace;
  std::optional<std::string> svg;
  std::optional<std::string> save_topology;
};

/// Prints the report, and writes the files that the flags name.
void show_plan(const PlanFlags& flags);

}  // namespace seqweave::cli
