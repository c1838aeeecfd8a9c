#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "cli/host_tensor.hpp"
#include "cli/presets.hpp"
#include "cli/run.hpp"
#include "seqweave/plan.hpp"

namespace seqweave::cli {

/// The whole, unsharded tensors of the video or of the text, in the model's order.
struct Sequence {
  HostTensor query;
  HostTensor key;
  HostTensor value;
  std::optional<HostTensor> valid;

  bool is_valid(std::int64_t batch, std::int64_t token) const {
    return !valid || valid->token(batch, token)[0] != std::byte{0};
  }
};

/// The shapes that a mask is made for.
struct Layer {
  std::int64_t batch = 0;
  std::int64_t tokens = 0;
  std::int64_t heads = 0;
  std::optional<masks::Extent> grid;
  std::vector<masks::Extent> windows;  ///< The preset's.
  std::optional<HostTensor> keep;      ///< The input file's.
};

struct ChosenMask {
  std::string description;
  std::optional<BlockMask> mask;
  /// The same mask by its definition, for the check: (batch, head, query token, key token).
  std::function<bool(std::int64_t, std::int64_t, std::int64_t, std::int64_t)> keeps;
  bool uses_seed = false;
};

struct Workload {
  std::string name;
  Sequence video;
  std::optional<Sequence> text;
  ChosenMask mask;
};

/// A model's layer, without tensors.
struct Outline {
  std::string name;
  LayerShape shape;
  ChosenMask mask;
};

/// Of queries and of keys, by --block-size.
std::pair<std::int64_t, std::int64_t> block_sizes(const RunOptions& options);

/// Refuses a flag that does not apply to the mask that the flags choose.
ChosenMask choose_mask(const RunOptions& options, const Layer& layer);

// `default_model` counts if the flags name neither a model nor a file.

Outline outline_preset(const RunOptions& options, std::string_view default_model);
Workload make_workload(const RunOptions& options, std::string_view default_model);

}  // namespace seqweave::cli
