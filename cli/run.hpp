#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace seqweave::cli {

/// The flags of `seqweave run`. Those that were not given are empty or have their default.
struct RunOptions {
  std::optional<std::string> model;
  std::optional<std::string> input;
  std::optional<std::string> output;
  std::vector<std::int64_t> grid;
  std::optional<std::int64_t> batch;
  std::optional<std::int64_t> heads;
  std::optional<std::int64_t> head_dim;
  std::optional<std::int64_t> text_tokens;
  std::optional<std::string> type;
  std::uint64_t seed = 0;

  std::optional<std::string> mask;
  std::vector<std::int64_t> tile;
  std::vector<std::int64_t> window;
  std::optional<std::string> windows;
  std::optional<std::int64_t> step;
  std::optional<std::int64_t> layer;
  std::optional<double> density;
  std::vector<std::int64_t> block_size;

  std::string device = "auto";
  std::optional<int> ranks;
  std::string strategy = "auto";
  std::optional<int> ulysses_degree;
  std::optional<int> ring_degree;
  std::string transport = "auto";
  std::optional<std::string> wire;
  std::string kernel = "auto";
  double timeout_seconds = 3600;
  int repeats = 5;
  int check_rows = 256;
  bool json = false;
};

/// Prints the report, and returns whether the answer was within its tolerance.
bool run(const RunOptions& options);

}  // namespace seqweave::cli
