#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/fail.hpp"

namespace seqweave {

/// A matrix that nvidia-smi printed.
struct PastedTable {
  struct Row {
    int line = 0;
    std::vector<std::string> cells;       ///< One for each device.
    std::vector<std::string> affinities;  ///< What follows them, without blanks.
  };

  int line = 0;                      ///< Of the header, from 1.
  std::vector<std::string> devices;  ///< GPUs, then NICs.
  int gpus = 0;
  bool is_peer_access = false;  ///< From `topo -p2p`, not `topo -m`.
  int affinity_columns = 0;
  std::vector<Row> rows;  ///< Of the GPUs, and of as many NICs as were pasted.
};

/// Finds the tables among whatever else was pasted with them, and checks their cells.
std::vector<PastedTable> find_tables(std::string_view text);

/// 12 for "NV12"; 0 for any other kind of cell.
int nvlinks_of(std::string_view cell);

template <class... Arguments>
[[noreturn]] void fail_at_line(int line, fmt::format_string<Arguments...> message,
                               Arguments&&... arguments) {
  fail("line {} of the nvidia-smi text {}", line,
       fmt::format(message, std::forward<Arguments>(arguments)...));
}

}  // namespace seqweave
