#pragma once

#include <optional>
#include <string>
#include <vector>

#include "seqweave/mask.hpp"

namespace seqweave::cli {

/// One window for each head, from a JSON object of "step_layer_head": [t, h, w], counted from 0.
/// `step` and `layer` may be left out if the file has only one of them.
std::vector<masks::Extent> read_windows(const std::string& path, std::optional<std::int64_t> step,
                                        std::optional<std::int64_t> layer, std::int64_t heads);

}  // namespace seqweave::cli
