#include <fmt/ranges.h>

#include <random>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "cli/windows_file.hpp"
#include "cli/workload.hpp"

namespace seqweave::cli {
namespace {

using masks::Extent;

std::string implied_kind(const RunOptions& options, const Layer& layer) {
  if (options.windows || !options.window.empty()) {
    return "sliding-tile";
  }
  if (options.density) {
    return "random";
  }
  if (layer.keep) {
    return "input";
  }
  return layer.windows.empty() ? "dense" : "sliding-tile";
}

void refuse_unused_flags(const RunOptions& options, const std::string& kind) {
  const bool tiles = kind == "sliding-tile";
  const std::array<std::pair<const char*, bool>, 6> unused = {
      {{"--windows", options.windows && !tiles},
       {"--window", !options.window.empty() && !tiles},
       {"--tile", !options.tile.empty() && !tiles},
       {"--grid", !options.grid.empty() && options.input && !tiles},
       {"--density", options.density && kind != "random"},
       {"--block-size", !options.block_size.empty() && kind != "random" && kind != "input"}}};
  for (const auto& [flag, is_unused] : unused) {
    if (is_unused) {
      fail("{} has no meaning with --mask {}; expected another mask, or no {}", flag, kind, flag);
    }
  }
}

Extent to_extent(const std::vector<std::int64_t>& sides) { return {sides[0], sides[1], sides[2]}; }

ChosenMask sliding_tile(const RunOptions& options, const Layer& layer) {
  if (!layer.grid) {
    fail("--mask sliding-tile needs --grid T,H,W to say how the file's tokens lie");
  }
  const Extent grid = *layer.grid;
  const Extent tile = options.tile.empty() ? Extent{6, 8, 8} : to_extent(options.tile);
  std::vector<Extent> windows;
  std::string origin;
  if (options.windows) {
    windows = read_windows(*options.windows, options.step, options.layer, layer.heads);
    origin = "windows from " + *options.windows;
  } else if (!options.window.empty()) {
    windows.assign(layer.heads, to_extent(options.window));
    origin = fmt::format("window {}", fmt::join(options.window, ","));
  } else if (!layer.windows.empty()) {
    for (std::int64_t head = 0; head < layer.heads; ++head) {
      windows.push_back(layer.windows[head % layer.windows.size()]);
    }
    origin = "the model's window shapes in turn";
  } else {
    fail("--mask sliding-tile has no windows for these tensors; expected --window or --windows");
  }
  const auto keeps = [=](std::int64_t, std::int64_t head, std::int64_t query, std::int64_t key) {
    for (int axis = 2; axis >= 0; query /= grid[axis], key /= grid[axis], --axis) {
      const std::int64_t tiles = ceil_div(grid[axis], tile[axis]);
      const std::int64_t reach = windows[head][axis] / 2;
      if (windows[head][axis] < tiles &&
          std::abs(key % grid[axis] / tile[axis] -
                   std::clamp(query % grid[axis] / tile[axis], reach, tiles - 1 - reach)) > reach) {
        return false;
      }
    }
    return true;
  };
  return {"sliding tile, " + origin, masks::sliding_tile(grid, tile, windows), keeps};
}

ChosenMask from_blocks(const std::string& description, const HostTensor& keep,
                       std::int64_t query_size, std::int64_t key_size) {
  const Tensor& view = keep.view();
  const std::span flags(static_cast<const std::uint8_t*>(view.data), keep.bytes().size());
  const auto keeps = [=](std::int64_t batch, std::int64_t head, std::int64_t query,
                         std::int64_t key) {
    const auto& shape = keep.view().shape;
    const std::int64_t plane = batch % shape[0] * shape[1] + head % shape[1];
    return flags[(plane * shape[2] + query / query_size) * shape[3] + key / key_size] != 0;
  };
  return {fmt::format("{} blocks of {} x {}", description, query_size, key_size),
          BlockMask::from_dense(flags, view.shape, query_size, key_size), keeps};
}

}  // namespace

std::pair<std::int64_t, std::int64_t> block_sizes(const RunOptions& options) {
  const std::int64_t query_size = options.block_size.empty() ? 128 : options.block_size.front();
  const std::int64_t key_size = options.block_size.empty() ? 128 : options.block_size.back();
  if (query_size < 1 || key_size < 1) {
    fail("--block-size is {}; expected positive sizes", fmt::join(options.block_size, ","));
  }
  return {query_size, key_size};
}

ChosenMask choose_mask(const RunOptions& options, const Layer& layer) {
  const std::string kind = options.mask.value_or(implied_kind(options, layer));
  refuse_unused_flags(options, kind);
  if (kind == "dense") {
    return {"dense", std::nullopt, [](auto...) { return true; }};
  }
  if (kind == "sliding-tile") {
    return sliding_tile(options, layer);
  }
  const auto [query_size, key_size] = block_sizes(options);
  if (kind == "input") {
    if (!layer.keep || layer.keep->view().type != ElementType::Bool) {
      fail("--mask input needs an --input file with a BOOL tensor named mask");
    }
    return from_blocks("the file's", *layer.keep, query_size, key_size);
  }
  const HostTensor keep(ElementType::Bool, {1, layer.heads, (layer.tokens - 1) / query_size + 1,
                                            (layer.tokens - 1) / key_size + 1});
  std::mt19937 generator(options.seed);
  const double threshold = options.density.value_or(0.25) * 0x1p32;
  for (std::byte& flag : keep.bytes()) {
    flag = std::byte{static_cast<double>(generator()) < threshold};
  }
  ChosenMask chosen = from_blocks("random", keep, query_size, key_size);
  chosen.uses_seed = true;
  return chosen;
}

}  // namespace seqweave::cli
