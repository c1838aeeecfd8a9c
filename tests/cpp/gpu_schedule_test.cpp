// How the GPU kernels cut work into tiles. None of this needs a GPU.

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <map>
#include <random>

#include "kernels/gpu/lists.hpp"
#include "kernels/gpu/schedule.hpp"
#include "seqweave/error.hpp"

namespace seqweave::kernels::gpu {
namespace {

constexpr std::array kVariants = {Variant{.channels = 128,
                                          .tile_rows = 128,
                                          .step_pieces = 3,
                                          .blocks_per_processor = 1,
                                          .speed = 660},
                                  Variant{.channels = 128,
                                          .tile_rows = 64,
                                          .step_pieces = 2,
                                          .blocks_per_processor = 2,
                                          .speed = 540}};

/// Adds queries on new rows, with key runs of the given lengths.
void add_run(AttentionWork& work, int head, int rows, const std::vector<int>& key_rows) {
  const int row =
      work.queries.empty() ? 0 : work.queries.back().query_row + work.queries.back().rows;
  const auto begin = static_cast<std::int32_t>(work.keys.size());
  for (const int length : key_rows) {
    work.keys.push_back({.rows = length});
  }
  work.queries.push_back({.head = head,
                          .rows = rows,
                          .query_row = row,
                          .keys_begin = begin,
                          .keys_end = static_cast<std::int32_t>(work.keys.size())});
}

/// A piece as its key run and its first row in it.
using Pieces = std::vector<std::pair<int, int>>;

void walk(const AttentionWork& work, const QueryRun& run, int row, int most, Pieces& pieces) {
  for (int index = run.keys_begin; index < run.keys_end; ++index, row = 0) {
    for (; row < work.keys[index].rows && most > 0; row += kPieceRows, --most) {
      pieces.emplace_back(index, row);
    }
  }
}

/// The share of the blocks' time that they are busy, counted in steps.
double utilisation(const Schedule& schedule, int processors) {
  std::vector<double> busy(processors * schedule.variant.blocks_per_processor);
  double total = 0;
  for (const Tile& tile : schedule.tiles) {
    *std::ranges::min_element(busy) += tile.steps;
    total += tile.steps;
  }
  return total / busy.size() / std::ranges::max(busy);
}

TEST(GpuSchedule, EveryQueryMeetsEachPieceOnceAndSlotsAreDistinct) {
  std::minstd_rand random(1);
  const auto below = [&](int end) { return static_cast<int>(random() % end); };
  for (int trial = 0; trial < 300; ++trial) {
    AttentionWork work{.head_dim = 128};
    for (int runs = 1 + below(40); runs > 0; --runs) {
      std::vector<int> lengths(below(6));
      std::ranges::generate(lengths, [&] { return 1 + below(below(4) == 0 ? 30000 : 300); });
      add_run(work, below(3), 1 + below(trial % 2 == 0 ? 64 : 700), lengths);
      work.queries.back().mask_row = trial % 3 == 0 && below(4) > 0 ? 0 : kNone;
    }
    const int processors = 1 + below(132);
    const Schedule schedule = make_schedule(work, kVariants, processors);

    std::map<int, Pieces> seen;
    std::map<int, int> rows;
    int slots = 0;
    for (const Tile& tile : schedule.tiles) {
      ASSERT_GE(tile.steps, 1);
      // Under a dynamic mask, the device sets the steps to cover the tile's runs.
      const int most = tile.queries.mask_row == kNone ? tile.steps * schedule.variant.step_pieces
                                                      : std::numeric_limits<int>::max();
      walk(work, tile.queries, tile.skipped_rows, most, seen[tile.queries.query_row]);
      rows[tile.queries.query_row] = tile.queries.rows;
      if (tile.part.count > 1) {
        ASSERT_EQ(tile.part.first_slot + tile.part.index, slots++);
      }
    }
    ASSERT_EQ(slots, schedule.slots);
    ASSERT_LE(slots, kSlotsPerTile * processors * schedule.variant.tiles_per_processor());
    for (const QueryRun& run : work.queries) {
      Pieces expected;
      walk(work, run, 0, std::numeric_limits<int>::max(), expected);
      for (int first = 0; first < run.rows; first += schedule.variant.tile_rows) {
        ASSERT_EQ(rows[run.query_row + first],
                  std::min(schedule.variant.tile_rows, run.rows - first));
        ASSERT_EQ(seen[run.query_row + first], expected) << "trial " << trial;
      }
    }
  }
}

TEST(GpuSchedule, ChoosesTheTileThatWastesLeast) {
  for (const auto& [rows, tile_rows] : {std::pair(64, 64), {128, 128}, {192, 64}, {1000, 128}}) {
    AttentionWork work{.head_dim = 128};
    add_run(work, 0, rows, {6000});
    EXPECT_EQ(make_schedule(work, kVariants, 16).variant.tile_rows, tile_rows) << rows;
  }
}

TEST(GpuSchedule, DenseRowsInASparseHeadLeaveNoBlockIdle) {
  AttentionWork work{.head_dim = 128};
  add_run(work, 0, 115200, {3840});
  add_run(work, 0, 256, {115456});
  for (const int processors : {16, 64, 132}) {
    EXPECT_GT(utilisation(make_schedule(work, kVariants, processors), processors), 0.9)
        << processors;
  }
}

TEST(GpuSchedule, OneTileTooManyDoesNotCostAWave) {
  for (const int processors : {16, 132}) {
    AttentionWork work{.head_dim = 128};
    add_run(work, 0, (2 * processors + 1) * 128, {20000});
    EXPECT_GT(utilisation(make_schedule(work, kVariants, processors), processors), 0.93)
        << processors;
  }
}

TEST(GpuSchedule, QueriesThatShareAListFollowEachOther) {
  AttentionWork work{.head_dim = 128};
  for (int list = 0; list < 3; ++list) {
    add_run(work, 0, 128, {640});
  }
  for (int list = 0; list < 3; ++list) {
    QueryRun again = work.queries[list];
    again.query_row += 3 * 128;
    work.queries.push_back(again);
  }
  std::vector<int> order;
  for (const Tile& tile : make_schedule(work, kVariants, 1).tiles) {
    order.push_back(tile.queries.query_row / 128);
  }
  EXPECT_EQ(order, (std::vector{0, 3, 1, 4, 2, 5}));
}

/// Whole tiles of one head, each with `runs` candidates.
void add_tiles(std::vector<Tile>& tiles, int count, int head, int runs) {
  tiles.insert(tiles.end(), count,
               {.queries = {.head = head, .keys_begin = 5, .keys_end = 5 + runs}});
}

using Bounds = std::vector<std::pair<int, int>>;

template <class Entry, class Project = std::identity>
Bounds bounds_of(const std::vector<Entry>& table, Project project = {}) {
  Bounds bounds;
  for (const Entry& entry : table) {
    const Entries entries = std::invoke(project, entry);
    bounds.emplace_back(entries.begin, entries.end);
  }
  return bounds;
}

TEST(GpuLists, BatchesAreWholeWavesWithRoomForEveryCandidate) {
  std::vector<Tile> tiles;
  add_tiles(tiles, 19, 0, 10);
  add_tiles(tiles, 3, 0, 50);
  const Lists lists = lay_out_lists(tiles, 105, 4, 1);
  EXPECT_EQ(bounds_of(lists.batches, &Batch::tiles), (Bounds{{0, 8}, {8, 16}, {16, 20}, {20, 22}}));
  for (const auto& [tile, room] : {std::pair(7, 70), {8, 0}, {19, 30}, {21, 50}}) {
    EXPECT_EQ(tiles[tile].queries.keys_begin, room) << tile;
  }
  EXPECT_EQ(bounds_of(lists.candidates).back(), std::pair(5, 55));
  add_tiles(tiles, 1, 0, 106);
  EXPECT_THROW(lay_out_lists(std::span(tiles).last(1), 105, 4, 1), ArgumentError);
}

TEST(GpuLists, CohortsStayWithinAHeadAndABatchAndLeavePartsOut) {
  std::vector<Tile> tiles;
  add_tiles(tiles, 1100, 0, 1);
  add_tiles(tiles, 4, 1, 1);
  add_tiles(tiles, 200, 2, 1);
  tiles[1290].part.count = tiles[1291].part.count = 2;
  const Lists lists = lay_out_lists(tiles, 1200, 4, 1);
  EXPECT_EQ(bounds_of(lists.cohorts),
            (Bounds{{0, 1024}, {1024, 1100}, {1104, 1200}, {1200, 1290}, {1292, 1304}}));
  EXPECT_EQ(bounds_of(lists.batches, &Batch::cohorts), (Bounds{{0, 3}, {3, 5}}));
}

TEST(GpuSchedule, RefusesWhatNoVariantServes) {
  EXPECT_THROW(make_schedule({.head_dim = 136}, kVariants, 1), ArgumentError);
  EXPECT_THROW(make_schedule({.head_dim = 20}, kVariants, 1), ArgumentError);
  EXPECT_THROW(make_schedule({.type = ElementType::Float32, .head_dim = 64}, kVariants, 1),
               ArgumentError);
}

}  // namespace
}  // namespace seqweave::kernels::gpu
