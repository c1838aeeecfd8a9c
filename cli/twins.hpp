#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "seqweave/bootstrap.hpp"

// Two child processes whose standard inputs are the ends of one socket pair.

namespace seqweave::cli {

struct Command {
  std::vector<std::string> words;        ///< The program's path, then its arguments.
  std::vector<std::string> environment;  ///< All of it, as NAME=value.
  /// Called with the process's id once it is gone, however it ended. It must not throw.
  std::function<void(int)> tidy_up;
};

/// Returns the first one's standard output. Throws, with the end of their standard error, if either
/// fails or takes longer than `seconds`. Neither outlives the call, nor the calling thread.
std::string run_twins(const std::array<Command, 2>& commands, double seconds);

/// For a process that `run_twins` has started, as rank 0 or 1.
Bootstrap twin_bootstrap(int rank);

}  // namespace seqweave::cli
