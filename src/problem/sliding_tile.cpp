#include <fmt/ranges.h>

#include <map>
#include <mutex>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/limits.hpp"
#include "problem/mask_data.hpp"

namespace seqweave::masks {
namespace {

constexpr std::int64_t kMaxTiles = std::int64_t{1} << 17;
constexpr std::size_t kMostRememberedWindows = 64;

/// What the masks on one grid share.
struct Tiling {
  Extent grid{};
  Extent tile{};
  BlockAxis blocks;
  std::shared_ptr<const std::vector<std::int32_t>> token_order;
  std::map<Extent, Pattern> patterns;  ///< By window.
};

/// Calls `visit` on each point of the box [low, high) in raster order.
template <class Visit>
void for_each_point(const Extent& low, const Extent& high, const Visit& visit) {
  for (std::int64_t frame = low[0]; frame < high[0]; ++frame) {
    for (std::int64_t row = low[1]; row < high[1]; ++row) {
      for (std::int64_t column = low[2]; column < high[2]; ++column) {
        visit(Extent{frame, row, column});
      }
    }
  }
}

std::int64_t raster_index(const Extent& point, const Extent& size) {
  return (point[0] * size[1] + point[1]) * size[2] + point[2];
}

void check_window(std::size_t head, const Extent& window, const Extent& tiles) {
  for (std::size_t axis = 0; axis < 3; ++axis) {
    if (window[axis] < 1 || (window[axis] % 2 == 0 && window[axis] < tiles[axis])) {
      fail(
          "windows[{}] is ({}); expected each side, in tiles, to be odd and positive or to cover "
          "its axis of ({}) tiles",
          head, fmt::join(window, ", "), fmt::join(tiles, ", "));
    }
  }
}

Pattern window_pattern(const Extent& window, const Extent& tiles, const BlockAxis& blocks) {
  Pattern pattern;
  for_each_point({}, tiles, [&](const Extent& query) {
    Extent low{};
    Extent high{};
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const std::int64_t side = std::min(window[axis], tiles[axis]);
      low[axis] = std::clamp<std::int64_t>(query[axis] - side / 2, 0, tiles[axis] - side);
      high[axis] = low[axis] + side;
    }
    TokenSet keys;
    for_each_point(low, {high[0], high[1], low[2] + 1}, [&](const Extent& row_start) {
      const std::int64_t first = raster_index(row_start, tiles);
      keys.append({blocks.edges[first], blocks.edges[first + high[2] - low[2]]});
    });
    pattern.append(blocks.block(raster_index(query, tiles)), std::move(keys));
  });
  return pattern;
}

Tiling make_tiling(const Extent& grid, const Extent& tile, const Extent& tiles) {
  BlockAxis blocks{.edges = {0}};
  std::vector<std::int32_t> order;
  for_each_point({}, tiles, [&](const Extent& index) {
    Extent low{};
    Extent high{};
    for (std::size_t axis = 0; axis < 3; ++axis) {
      low[axis] = index[axis] * tile[axis];
      high[axis] = std::min(low[axis] + tile[axis], grid[axis]);
    }
    for_each_point(low, high, [&](const Extent& token) {
      order.push_back(static_cast<std::int32_t>(raster_index(token, grid)));
    });
    blocks.edges.push_back(std::ssize(order));
  });
  return {grid, tile, blocks, std::make_shared<const std::vector<std::int32_t>>(std::move(order))};
}

}  // namespace

BlockMask sliding_tile(const Extent& grid, const Extent& tile, const std::vector<Extent>& windows) {
  check_extent("grid", grid);
  check_extent("tile", tile);
  if (windows.empty() || std::ssize(windows) > kMaxPlanes) {
    fail("windows has {} entries; expected one (t, h, w) for each head", windows.size());
  }
  const Extent tiles = {ceil_div(grid[0], tile[0]), ceil_div(grid[1], tile[1]),
                        ceil_div(grid[2], tile[2])};
  if (tiles[0] * tiles[1] * tiles[2] > kMaxTiles) {
    fail("tile is ({}), which cuts the grid into {} tiles; expected at most {}",
         fmt::join(tile, ", "), tiles[0] * tiles[1] * tiles[2], kMaxTiles);
  }

  for (std::size_t head = 0; head < windows.size(); ++head) {
    check_window(head, windows[head], tiles);
  }

  // A model has a mask for each step and layer, all on one grid and with a few windows among them.
  static std::mutex mutex;
  static Tiling tiling;
  const std::scoped_lock lock(mutex);
  if (tiling.grid != grid || tiling.tile != tile) {
    tiling = make_tiling(grid, tile, tiles);
  }
  if (tiling.patterns.size() > kMostRememberedWindows) {
    tiling.patterns.clear();
  }
  MaskData data{.heads = std::ssize(windows),
                .query = tiling.blocks,
                .key = tiling.blocks,
                .token_order = tiling.token_order,
                .grid = grid};
  std::map<Extent, std::int32_t> known;
  for (const Extent& window : windows) {
    if (!tiling.patterns.contains(window)) {
      tiling.patterns.emplace(window, window_pattern(window, tiles, tiling.blocks));
    }
    const auto [entry, added] = known.emplace(window, data.patterns.size());
    if (added) {
      data.patterns.push_back(tiling.patterns.at(window));
    }
    data.pattern_of.push_back(entry->second);
  }
  return finish_mask(std::move(data));
}

}  // namespace seqweave::masks
