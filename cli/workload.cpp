#include "cli/workload.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/fail.hpp"
#include "base/limits.hpp"
#include "cli/safetensors.hpp"

namespace seqweave::cli {
namespace {

std::optional<masks::Extent> given_grid(const RunOptions& options) {
  if (options.grid.empty()) {
    return std::nullopt;
  }
  const masks::Extent grid = {options.grid[0], options.grid[1], options.grid[2]};
  if (std::ranges::min(grid) < 1 || grid[0] > kMaxTokens / grid[1] / grid[2]) {
    fail("--grid is {}; expected positive sides with at most {} tokens in all",
         fmt::join(grid, ","), kMaxTokens);
  }
  return grid;
}

std::int64_t volume(const masks::Extent& grid) { return grid[0] * grid[1] * grid[2]; }

Workload make_up_tensors(Outline outline, std::uint64_t seed) {
  const LayerShape& layer = outline.shape;
  const auto make_up = [&](std::int64_t tokens, std::uint64_t first_seed) {
    const std::array shape = {layer.batch, tokens, layer.heads, layer.head_dim};
    return Sequence{HostTensor::random(layer.type, shape, first_seed),
                    HostTensor::random(layer.type, shape, first_seed + 1),
                    HostTensor::random(layer.type, shape, first_seed + 2), std::nullopt};
  };
  Workload workload = {std::move(outline.name), make_up(layer.tokens, seed * 6), std::nullopt,
                       std::move(outline.mask)};
  if (layer.text_tokens > 0) {
    workload.text = make_up(layer.text_tokens, seed * 6 + 3);
  }
  return workload;
}

Sequence take_sequence(const NamedTensors& tensors, const std::string& path, bool text) {
  const std::string prefix = text ? "text_" : "";
  const std::string valid = text ? "text_valid" : "key_valid";
  for (const char* name : {"q", "k", "v"}) {
    if (!tensors.contains(prefix + name)) {
      fail("--input '{0}' has no tensor {1}{2}; expected {1}q, {1}k and {1}v", path, prefix, name);
    }
  }
  // The engine checks the rest, but it sees only shards.
  const Tensor& query = tensors.at(prefix + "q").view();
  for (const std::string& name : {prefix + "k", prefix + "v", valid}) {
    const Tensor& other = tensors.contains(name) ? tensors.at(name).view() : query;
    if (other.batch() != query.batch() || other.tokens() != query.tokens()) {
      fail("--input '{}' gives {} batch {} and {} tokens; expected {} and {}, as {}q has", path,
           name, other.batch(), other.tokens(), query.batch(), query.tokens(), prefix);
    }
  }
  return {tensors.at(prefix + "q"), tensors.at(prefix + "k"), tensors.at(prefix + "v"),
          tensors.contains(valid) ? std::optional(tensors.at(valid)) : std::nullopt};
}

Workload from_file(const RunOptions& options, const std::string& path) {
  const NamedTensors tensors = read_safetensors(path, {{"q", 4},
                                                       {"k", 4},
                                                       {"v", 4},
                                                       {"key_valid", 2},
                                                       {"text_q", 4},
                                                       {"text_k", 4},
                                                       {"text_v", 4},
                                                       {"text_valid", 2},
                                                       {"mask", 4}});
  Workload workload = {path, take_sequence(tensors, path, false), std::nullopt, {}};
  if (std::ranges::any_of(tensors, [](auto& entry) { return entry.first.starts_with("text_"); })) {
    workload.text = take_sequence(tensors, path, true);
  }
  const Tensor& query = workload.video.query.view();
  Layer layer = {query.batch(), query.tokens(), query.heads(), given_grid(options)};
  if (layer.grid && volume(*layer.grid) != layer.tokens) {
    fail("--grid is {}, which has {} tokens; expected the {} of q", fmt::join(*layer.grid, ","),
         volume(*layer.grid), layer.tokens);
  }
  if (tensors.contains("mask")) {
    layer.keep = tensors.at("mask");
  }
  workload.mask = choose_mask(options, layer);
  return workload;
}

}  // namespace

Outline outline_preset(const RunOptions& options, std::string_view default_model) {
  const Preset& preset = find_preset(options.model ? *options.model : default_model);
  ElementType type = ElementType::BFloat16;
  if (options.type && *options.type != to_string(type)) {
    type = *options.type == "float16" ? ElementType::Float16 : ElementType::Float32;
  }
  const masks::Extent grid = given_grid(options).value_or(preset.grid);
  const LayerShape shape = {.tokens = volume(grid),
                            .heads = options.heads.value_or(preset.heads),
                            .head_dim = options.head_dim.value_or(preset.head_dim),
                            .batch = options.batch.value_or(1),
                            .text_tokens = options.text_tokens.value_or(preset.text_tokens),
                            .type = type};
  return {std::string(preset.name), shape,
          choose_mask(options, {shape.batch, shape.tokens, shape.heads, grid, preset.windows})};
}

Workload make_workload(const RunOptions& options, std::string_view default_model) {
  if (options.input) {
    return from_file(options, *options.input);
  }
  return make_up_tensors(outline_preset(options, default_model), options.seed);
}

}  // namespace seqweave::cli
