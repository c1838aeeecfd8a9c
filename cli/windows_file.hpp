#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "seqweave/mask.hpp"

namespace seqweave::cli {

/// By step, layer and head.
using WindowsTable = std::map<std::array<std::int64_t, 3>, masks::Extent>;

/// Reads a JSON object of "step_layer_head": [t, h, w], counted from 0.
WindowsTable read_windows_table(const std::string& path);

/// One window for each head of one layer of such a file.
/// `step` and `layer` may be left out if the file has only one of them.
std::vector<masks::Extent> read_windows(const std::string& path, std::optional<std::int64_t> step,
                                        std::optional<std::int64_t> layer, std::int64_t heads);

}  // namespace seqweave::cli
