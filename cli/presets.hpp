#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "seqweave/mask.hpp"

namespace seqweave::cli {

/// The shapes of one self-attention layer of a model.
struct Preset {
  std::string_view name;
  masks::Extent grid;
  std::int64_t text_tokens;
  std::int64_t heads;
  std::int64_t head_dim;
  /// Sliding-tile windows that the heads take in turn. Empty for a model that runs dense.
  std::vector<masks::Extent> windows;
};

std::vector<std::string> preset_names();

/// `name` is one of `preset_names`.
const Preset& find_preset(std::string_view name);

}  // namespace seqweave::cli
