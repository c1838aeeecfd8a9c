// How the GPU kernels pair tiles to load common keys once. None of this needs a GPU.

#include <gtest/gtest.h>

#include <algorithm>
#include <iterator>
#include <limits>
#include <map>
#include <random>
#include <set>
#include <utility>

#include "kernels/gpu/lists.hpp"
#include "kernels/gpu/schedule.hpp"
#include "seqweave/error.hpp"

namespace seqweave::kernels::gpu {
namespace {

constexpr std::array kPaired = {Variant{.channels = 128,
                                        .tile_rows = 64,
                                        .block_tiles = 2,
                                        .step_pieces = 2,
                                        .blocks_per_processor = 1,
                                        .speed = 1}};

/// All that a kernel reads of a piece: set, key row, value row, first flag and rows.
using Loads = std::vector<std::array<int, 5>>;

Loads loads_of(const std::vector<KeyRun>& keys, const QueryRun& queries, int row = 0,
               std::size_t most = std::numeric_limits<int>::max()) {
  Loads loads;
  for (int index = queries.keys_begin; index < queries.keys_end; ++index, row = 0) {
    const KeyRun& run = keys[index];
    for (; row < run.rows && loads.size() < most; row += kPieceRows) {
      const int flags = run.valid_index == kNone ? kNone : run.valid_index + row;
      loads.push_back({run.set, run.key_row + row, run.value_row + row, flags,
                       std::min(kPieceRows, run.rows - row)});
    }
  }
  return loads;
}

Loads sorted(Loads loads) {
  std::ranges::sort(loads);
  return loads;
}

QueryRun& add_queries(AttentionWork& work, int rows, const std::vector<KeyRun>& list) {
  const int row =
      work.queries.empty() ? 0 : work.queries.back().query_row + work.queries.back().rows;
  const auto begin = static_cast<std::int32_t>(work.keys.size());
  work.keys.insert(work.keys.end(), list.begin(), list.end());
  return work.queries.emplace_back(QueryRun{.rows = rows,
                                            .query_row = row,
                                            .keys_begin = begin,
                                            .keys_end = static_cast<int>(work.keys.size())});
}

/// Runs that overlap in every way, and some that differ only in their set, values or flags.
AttentionWork random_work(std::minstd_rand& random, bool dynamic) {
  const auto below = [&](int end) { return static_cast<int>(random() % end); };
  const auto rarely = [&](int value) { return below(8) == 0 ? value : 0; };
  AttentionWork work{.head_dim = 128};
  for (int runs = 1 + below(40); runs > 0; --runs) {
    std::vector<KeyRun> list(below(12));
    for (KeyRun& keys : list) {
      const int row = kPieceRows * below(12) + rarely(5);
      keys = {.set = rarely(1),
              .key_row = row,
              .value_row = row + rarely(1),
              .rows = kPieceRows * (1 + below(3) + rarely(below(200))) - rarely(below(kPieceRows)),
              .valid_index = below(8) == 0 ? row + rarely(1) : kNone};
    }
    QueryRun& queries = add_queries(work, 1 + below(kPieceRows + rarely(400)), list);
    queries.batch = rarely(1);
    queries.head = rarely(1);
    queries.mask_row = dynamic && below(4) > 0 ? 0 : kNone;
    if (work.queries.size() > 1 && below(4) == 0) {
      const QueryRun& earlier = work.queries[below(static_cast<int>(work.queries.size()) - 1)];
      queries.keys_begin = earlier.keys_begin;
      queries.keys_end = earlier.keys_end;
    }
  }
  return work;
}

void check_parts(const std::vector<Tile>& parts, int rows) {
  ASSERT_FALSE(parts.empty());
  for (int index = 0; index < std::ssize(parts); ++index) {
    ASSERT_EQ(parts[index].queries.rows, rows);
    ASSERT_EQ(parts[index].part.index, index);
    ASSERT_EQ(parts[index].part.count, parts.size());
    ASSERT_EQ(parts[index].part.first_slot, parts[0].part.first_slot);
  }
}

/// Every query meets each of its pieces once, shared steps are equal, and slots are distinct.
void check_pairs(const AttentionWork& work, const Schedule& schedule, int processors) {
  const auto loads_in = [&](const Tile& tile, int steps) {
    return loads_of(schedule.keys, tile.queries, tile.skipped_rows,
                    static_cast<std::size_t>(steps) * schedule.variant.step_pieces);
  };
  std::map<int, Loads> seen;
  std::map<int, std::vector<Tile>> parts;
  std::set<int> slots;
  for (std::size_t index = 0; index < schedule.tiles.size(); ++index) {
    const Tile& tile = schedule.tiles[index];
    const Tile& partner = schedule.tiles.at(index ^ 1U);
    ASSERT_EQ(tile.shared_steps, partner.shared_steps);
    ASSERT_GE(tile.steps, std::max(1, tile.shared_steps));
    if (tile.shared_steps > 0) {
      ASSERT_EQ(tile.queries.mask_row, kNone);
      ASSERT_EQ(std::pair(tile.queries.batch, tile.queries.head),
                std::pair(partner.queries.batch, partner.queries.head));
      ASSERT_EQ(loads_in(tile, tile.shared_steps), loads_in(partner, tile.shared_steps));
    }
    if (tile.part.count > 1) {
      ASSERT_TRUE(slots.insert(tile.part.first_slot + tile.part.index).second);
      ASSERT_LT(*slots.rbegin(),
                kSlotsPerTile * processors * schedule.variant.tiles_per_processor());
    }
    if (tile.queries.rows > 0) {
      // Under a dynamic mask, the device sets the steps to cover the tile's runs.
      std::ranges::copy(loads_in(tile, tile.queries.mask_row == kNone ? tile.steps : 1 << 20),
                        std::back_inserter(seen[tile.queries.query_row]));
      parts[tile.queries.query_row].push_back(tile);
    }
  }
  const int tile_rows = schedule.variant.tile_rows;
  for (const QueryRun& run : work.queries) {
    const Loads expected = sorted(loads_of(work.keys, run));
    for (int first = 0; first < run.rows; first += tile_rows) {
      ASSERT_EQ(sorted(seen[run.query_row + first]), expected);
      check_parts(parts[run.query_row + first], std::min(tile_rows, run.rows - first));
    }
  }
}

TEST(GpuPairs, EveryQueryMeetsEachPieceOnceAndSharedStepsAreEqual) {
  std::minstd_rand random(1);
  int shared_steps_of_later_parts = 0;
  for (int trial = 0; trial < 500; ++trial) {
    SCOPED_TRACE(trial);
    const AttentionWork work = random_work(random, trial % 3 == 0);
    const int processors = 1 + static_cast<int>(random() % 132);
    const Schedule schedule = make_schedule(work, kPaired, processors);
    ASSERT_NO_FATAL_FAILURE(check_pairs(work, schedule, processors));
    for (const Tile& tile : schedule.tiles) {
      shared_steps_of_later_parts += tile.part.index > 0 ? tile.shared_steps : 0;
    }
  }
  EXPECT_GT(shared_steps_of_later_parts, 0);
}

KeyRun blocks(int first, int end, int set = 0) {
  const int row = first * kPieceRows;
  return {.set = set, .key_row = row, .value_row = row, .rows = (end - first) * kPieceRows};
}

TEST(GpuPairs, NeighboursShareAllTheirCommonBlocksInAnyOrder) {
  AttentionWork work{.head_dim = 128};
  add_queries(work, 64, {blocks(0, 3, 1), blocks(20, 30), blocks(0, 4)});
  add_queries(work, 64, {blocks(1, 9, 1), blocks(22, 24), blocks(27, 40), blocks(3, 5)});
  const Schedule schedule = make_schedule(work, kPaired, 1);
  ASSERT_EQ(schedule.tiles.size(), 2);
  EXPECT_EQ(schedule.tiles[0].shared_steps, (2 + 2 + 3 + 1) / 2);
}

TEST(GpuPairs, TilesOfOneRunPairWithEachOtherAndKeepOneList) {
  AttentionWork work{.head_dim = 128};
  add_queries(work, 64, {blocks(0, 4)});
  add_queries(work, 256, {blocks(10, 18)});
  add_queries(work, 64, {blocks(2, 6)});
  const Schedule schedule = make_schedule(work, kPaired, 1);
  std::vector<std::pair<int, int>> rows_and_shared_steps;
  std::ranges::transform(
      schedule.tiles, std::back_inserter(rows_and_shared_steps),
      [](const Tile& tile) { return std::pair(tile.queries.query_row, tile.shared_steps); });
  EXPECT_EQ(rows_and_shared_steps, (std::vector<std::pair<int, int>>{
                                       {64, 4}, {128, 4}, {192, 4}, {256, 4}, {0, 1}, {320, 1}}));
  EXPECT_EQ(schedule.keys.size(), 1 + 2 + 2);
}

constexpr std::array kClustered = {Variant{.channels = 128,
                                           .tile_rows = 128,
                                           .cluster_blocks = 2,
                                           .step_pieces = 3,
                                           .blocks_per_processor = 1,
                                           .speed = 1}};

TEST(GpuClusters, BlocksKeepInStepAndShareAllOrNothing) {
  std::minstd_rand random(2);
  int unshared_pairs = 0;
  for (int trial = 0; trial < 300; ++trial) {
    SCOPED_TRACE(trial);
    AttentionWork work = random_work(random, false);
    for (int row = 0; QueryRun& run : work.queries) {
      run.rows *= 100;
      run.query_row = std::exchange(row, row + run.rows);
    }
    const int processors = 2 + 2 * static_cast<int>(random() % 66);
    const Schedule schedule = make_schedule(work, kClustered, processors, true);
    if (schedule.variant.cluster_blocks == 1) {
      continue;
    }
    for (std::size_t index = 0; index < schedule.tiles.size(); index += 2) {
      const Tile& tile = schedule.tiles[index];
      ASSERT_EQ(tile.steps, schedule.tiles.at(index + 1).steps);
      ASSERT_TRUE(tile.shared_steps == 0 || tile.shared_steps == tile.steps);
      unshared_pairs += tile.shared_steps == 0 ? 1 : 0;
    }
    ASSERT_NO_FATAL_FAILURE(check_pairs(work, schedule, processors));
  }
  EXPECT_GT(unshared_pairs, 100);
}

TEST(GpuClusters, AreUsedOnlyWhereTheyPay) {
  const auto cluster_blocks = [](const AttentionWork& work, int processors, bool allowed = true) {
    return make_schedule(work, kClustered, processors, allowed).variant.cluster_blocks;
  };
  AttentionWork dense{.head_dim = 128};
  add_queries(dense, 101 * 128, {blocks(0, 200)});
  EXPECT_EQ(cluster_blocks(dense, 132), 2);
  EXPECT_EQ(cluster_blocks(dense, 132, false), 1);
  EXPECT_EQ(cluster_blocks(dense, 1), 1);
  EXPECT_EQ(cluster_blocks(dense, 7), 1) << "a processor would be left out";
  dense.queries[0].mask_row = 0;
  EXPECT_EQ(cluster_blocks(dense, 132), 1);

  AttentionWork sparse{.head_dim = 128};
  for (int row = 0; row < 100; ++row) {
    add_queries(sparse, 128, {blocks(row, row + 30)});
  }
  EXPECT_EQ(cluster_blocks(sparse, 132), 1);
}

TEST(GpuPairs, BatchesAndCohortsPartNoPair) {
  std::vector<Tile> tiles(40, {.queries = {.keys_end = 10}});
  for (int index = 13; index < 40; ++index) {
    tiles[index].queries.head = 1;
  }
  std::vector<Tile> copy = tiles;
  const Lists small = lay_out_lists(copy, 35, 4, 2);
  EXPECT_EQ(small.batches.size(), 20);
  EXPECT_EQ(small.batches[1].tiles, (Entries{2, 4}));
  EXPECT_EQ(lay_out_lists(tiles, 400, 4, 2).cohorts, (std::vector<Entries>{{0, 12}, {14, 40}}));
}

TEST(GpuPairs, APairWithTooManyCandidatesNamesItsLongerList) {
  std::vector<Tile> tiles = {{.queries = {.keys_end = 95}}, {.queries = {.keys_end = 10}}};
  try {
    lay_out_lists(tiles, 100, 4, 2);
    FAIL() << "the pair was accepted";
  } catch (const ArgumentError& error) {
    EXPECT_STREQ(error.what(),
                 "a block of queries has 95 runs of keys to choose from; expected at most 50");
  }
}

}  // namespace
}  // namespace seqweave::kernels::gpu
