// The contract of kernels/attention.hpp, checked for every kernel. Names end in the kernel, type
// and head size, so --gtest_filter='*sm90*' picks a kernel. '*Small*' suits compute-sanitizer.

#include <algorithm>
#include <array>
#include <random>

#include "kernel_support/fixture.hpp"

namespace seqweave::kernels::test {
namespace {

using Flags = std::vector<std::uint8_t>;

/// Lengths on both sides of every tile size.
constexpr std::array kRunLengths = {1, 63, 64, 65, 128, 129, 384, 1000};

/// `rows` flags, of which those from `first` to `end` are valid.
Flags valid_between(int rows, int first, int end) {
  Flags flags(rows, 0);
  std::fill(flags.begin() + first, flags.begin() + end, 1);
  return flags;
}

Flags random_flags(int rows, double valid_share) {
  std::minstd_rand random(rows);
  std::bernoulli_distribution is_valid(valid_share);
  Flags flags(rows);
  std::ranges::generate(flags, [&] { return is_valid(random); });
  return flags;
}

/// A different random mask for each of two heads, with a ragged last block. Neighbouring blocks
/// stay separate runs in one head and are joined in the other.
void add_block_mask(Scenario& scenario, int query_block, int key_block) {
  constexpr int kTokens = 1000;
  std::minstd_rand random(query_block + key_block);
  std::bernoulli_distribution is_kept(0.3);
  const KeyRun keys = scenario.place_keys(kTokens);
  for (int head = 0; head < 2; ++head) {
    const QueryRun queries = scenario.place_queries(kTokens, {.head = head});
    for (int row = 0; row < kTokens; row += query_block) {
      std::vector<KeyRun> list;
      bool joins = false;
      for (int column = 0; column < kTokens; column += key_block) {
        const KeyRun block = slice(keys, column, std::min(key_block, kTokens - column));
        const bool kept = is_kept(random);
        if (kept && joins) {
          list.back().rows += block.rows;
        } else if (kept) {
          list.push_back(block);
        }
        joins = kept && head == 1;
      }
      scenario.attend(slice(queries, row, std::min(query_block, kTokens - row)), list);
    }
  }
}

/// Runs with 0 to 4000 keys, in no order, so that each processor gets several of all kinds.
void add_unequal_runs(Scenario& scenario, int runs) {
  constexpr int kKeys = 4000;
  std::minstd_rand random(runs);
  const auto below = [&](int end) { return static_cast<int>(random() % end); };
  const KeyRun keys = scenario.place_keys(kKeys);
  const KeyRun text = scenario.place_flagged_keys(valid_between(40, 0, 11), kPackedSet);
  for (int index = 0; index < runs; ++index) {
    const int rows = index % 16 == 0 ? 60 + below(140) : 1 + below(12);
    std::vector<KeyRun> list;
    if (index % 200 == 96) {
      list.push_back(keys);
    } else if (index % 11 != 0) {
      list.push_back(slice(keys, below(kKeys - 300), 1 + below(300)));
    }
    if (index % 3 == 0) {
      list.push_back(text);
    }
    scenario.attend(scenario.place_queries(rows, {.head = index % 2}), list);
  }
}

/// Two launches that use every feature of the interface once.
void add_every_feature(Scenario& scenario) {
  const KeyRun strided = scenario.place_keys(129);
  const KeyRun flagged = scenario.place_flagged_keys(random_flags(70, 0.5), kPackedSet);
  const KeyRun flat = scenario.place_keys(65, kFlatSet);
  const QueryRun continued = scenario.place_queries(70, {1, 1, kFlatSet, kPackedSet});
  const std::int64_t state = scenario.place_state(continued.rows);
  scenario.attend(scenario.place_queries(130), {strided, flagged, flat});
  scenario.attend(scenario.place_queries(3, {.head = 1}), {});
  scenario.attend(continued, {flagged, strided}, kNone, state);
  scenario.start_next_launch();
  scenario.attend(continued, {flat}, state, kNone);
  scenario.attend(scenario.place_queries(9, {1, 0, kPackedSet, kFlatSet}), {flagged});
}

/// Long runs that finish at once, and the same through a state.
void add_direct_and_continued_runs(Scenario& scenario) {
  const KeyRun first = scenario.place_keys(300);
  const KeyRun second = scenario.place_flagged_keys(random_flags(200, 0.7), kFlatSet);
  const QueryRun continued = scenario.place_queries(200);
  const std::int64_t state = scenario.place_state(continued.rows);
  scenario.attend(scenario.place_queries(200), {first, second});
  scenario.attend(continued, {first}, kNone, state);
  scenario.start_next_launch();
  scenario.attend(continued, {second}, state, kNone);
}

/// Few queries with a long list, which GPU kernels split between blocks. Cuts fall inside runs,
/// between them, and in a stretch with no valid key.
void add_long_list(Scenario& scenario, int rows) {
  const std::vector keys = {scenario.place_keys(700),
                            scenario.place_flagged_keys(valid_between(1500, 1400, 1450), kFlatSet),
                            scenario.place_flagged_keys(random_flags(900, 0.5), kPackedSet),
                            scenario.place_keys(33)};
  const QueryRun continued = scenario.place_queries(rows, {.head = 1});
  const std::int64_t state = scenario.place_state(rows);
  scenario.attend(continued, keys, kNone, state);
  scenario.attend(scenario.place_queries(rows), {scenario.place_flagged_keys(Flags(1100, 0))});
  scenario.start_next_launch();
  scenario.attend(continued, {scenario.place_keys(1200)}, state, kNone);
}

/// Two neighbouring runs of queries that have `common` blocks of keys in common, and each so many
/// of its own among them.
void add_neighbours(Scenario& scenario, const std::vector<KeyRun>& blocks, int common,
                    std::array<int, 2> own) {
  constexpr int kBoth = 2;
  std::vector<int> keepers(blocks.size(), kNone);
  std::fill_n(std::fill_n(std::fill_n(keepers.begin(), common, kBoth), own[0], 0), own[1], 1);
  std::ranges::shuffle(keepers, std::minstd_rand(1 + common + 32 * (own[0] + 32 * own[1])));
  for (int side = 0; side < 2; ++side) {
    std::vector<KeyRun> list;
    for (std::size_t block = 0; block < blocks.size(); ++block) {
      if (keepers[block] == side || keepers[block] == kBoth) {
        list.push_back(blocks[block]);
      }
    }
    scenario.attend(scenario.place_queries(side == 0 ? 64 : 11), list);
  }
}

/// Whole and short blocks, and some with invalid keys.
std::vector<KeyRun> place_blocks(Scenario& scenario, int count) {
  std::vector<KeyRun> blocks(count);
  for (int index = 0; index < count; ++index) {
    blocks[index] = index % 7 == 3 ? scenario.place_flagged_keys(random_flags(64, 0.7), kFlatSet)
                                   : scenario.place_keys(index % 5 == 1 ? 40 : 64);
  }
  return blocks;
}

/// Runs just short of each height of the GPU kernels' tiles. A launch of one of them gets that
/// tile, since it wastes the least.
constexpr std::array kRowsOfOneTile = {61, 125, 189};

class Attention : public KernelFixture {};

TEST_P(Attention, SmallDense) {
  Scenario scenario = make_scenario();
  scenario.attend(scenario.place_queries(128), {scenario.place_keys(256)});
  check(scenario);
}

TEST_P(Attention, SmallRagged) {
  Scenario scenario = make_scenario();
  const std::vector keys = {scenario.place_keys(65), scenario.place_keys(1),
                            scenario.place_keys(129)};
  scenario.attend(scenario.place_queries(129), keys);
  scenario.attend(scenario.place_queries(5), keys);
  check(scenario);
}

TEST_P(Attention, SmallWithEveryFeature) {
  Scenario scenario = make_scenario();
  add_every_feature(scenario);
  check(scenario);
}

TEST_P(Attention, SmallWithNoKeysAtAll) {
  Scenario scenario = make_scenario();
  scenario.attend(scenario.place_queries(129), {});
  scenario.attend(scenario.place_queries(1, {.output_set = kFlatSet}), {});
  check(scenario);
}

TEST_P(Attention, SmallWithALongListInEveryTileHeight) {
  Scenario scenario = make_scenario();
  for (const int rows : kRowsOfOneTile) {
    add_long_list(scenario, rows);
    scenario.start_next_launch();
  }
  check(scenario);
}

TEST_P(Attention, SeveralTilesAProcessorInEveryTileHeight) {
  Scenario scenario = make_scenario();
  const KeyRun keys = scenario.place_keys(1100);
  const KeyRun flagged = scenario.place_flagged_keys(random_flags(90, 0.6), kFlatSet);
  for (const int rows : kRowsOfOneTile) {
    for (int index = 0; index < 4000 / rows; ++index) {
      const int length = index % 8 == 0 ? keys.rows : 1 + 5 * index;
      scenario.attend(scenario.place_queries(rows), {slice(keys, 0, length), flagged});
    }
    scenario.start_next_launch();
  }
  check(scenario, {.index = 0, .count = 8});
}

TEST_P(Attention, SmallWithTwoTilesOnALongList) {
  Scenario scenario = make_scenario();
  for (const int rows : {122, 250}) {
    add_long_list(scenario, rows);
    scenario.start_next_launch();
  }
  check(scenario);
}

// Clusters take such work. A few tiles are left over, and pair with longer ones or with none.
TEST_P(Attention, MostTilesHaveTheListOfTheirNeighbour) {
  Scenario scenario = make_scenario();
  const KeyRun keys = scenario.place_keys(1000);
  const KeyRun flagged = scenario.place_flagged_keys(random_flags(150, 0.6), kFlatSet);
  for (int index = 0; index < 9; ++index) {
    const int tiles = index % 3 == 0 ? 9 : 8;
    scenario.attend(scenario.place_queries(tiles * 128 - index, {.head = index % 2}),
                    {slice(keys, index, 1000 - 110 * index), flagged});
  }
  check(scenario, {.index = 0, .count = 8});
}

TEST_P(Attention, SmallWithNeighboursThatShareKeys) {
  Scenario scenario = make_scenario();
  const std::vector<KeyRun> blocks = place_blocks(scenario, 60);
  // Few enough to be split, among the common keys and after them.
  add_neighbours(scenario, blocks, 31, {27, 2});
  add_neighbours(scenario, blocks, 5, {0, 3});
  check(scenario);
}

TEST_P(Attention, NeighboursThatShareKeysInEveryProportion) {
  Scenario scenario = make_scenario();
  const std::vector<KeyRun> blocks = place_blocks(scenario, 32);
  for (const int common : {0, 1, 2, 4, 7, 8, 13}) {
    for (const int first : {0, 1, 4, 9}) {
      for (const int second : {0, 1, 4, 9}) {
        add_neighbours(scenario, blocks, common, {first, second});
      }
    }
  }
  check(scenario, {.index = 0, .count = 8});
}

TEST_P(Attention, LaunchWithNoRunsWritesNothing) {
  Scenario scenario = make_scenario();
  scenario.start_next_launch();
  scenario.attend(scenario.place_queries(40), {scenario.place_keys(40)});
  check(scenario);
}

TEST_P(Attention, DenseRunsOfEveryLength) {
  Scenario scenario = make_scenario();
  for (const int rows : kRunLengths) {
    scenario.attend(scenario.place_queries(rows), {scenario.place_keys(rows)});
  }
  check(scenario);
}

TEST_P(Attention, SparseListsOfEveryLength) {
  Scenario scenario = make_scenario();
  std::vector<KeyRun> keys(kRunLengths.size());
  std::ranges::transform(kRunLengths, keys.begin(),
                         [&](int rows) { return scenario.place_keys(rows); });
  for (const int rows : kRunLengths) {
    scenario.attend(scenario.place_queries(rows), {keys[3], keys[0], keys[5], keys[1]});
  }
  // Each length comes first, last and in between.
  for (std::size_t turn = 0; turn < keys.size(); ++turn) {
    std::ranges::rotate(keys, keys.begin() + 1);
    scenario.attend(scenario.place_queries(17), keys);
  }
  check(scenario);
}

TEST_P(Attention, ManyKeyRunsOfAFewRows) {
  Scenario scenario = make_scenario();
  std::vector<KeyRun> keys(300);
  for (int index = 0; index < std::ssize(keys); ++index) {
    keys[index] = scenario.place_keys(1 + index % 3, index % kTensorSets);
  }
  scenario.attend(scenario.place_queries(70), keys);
  check(scenario);
}

TEST_P(Attention, BlocksOf128By128) {
  Scenario scenario = make_scenario();
  add_block_mask(scenario, 128, 128);
  check(scenario);
}

TEST_P(Attention, BlocksOf64By64) {
  Scenario scenario = make_scenario();
  add_block_mask(scenario, 64, 64);
  check(scenario);
}

TEST_P(Attention, BlocksOf64By128) {
  Scenario scenario = make_scenario();
  add_block_mask(scenario, 64, 128);
  check(scenario);
}

TEST_P(Attention, MoreTilesThanProcessorsWithUnequalRows) {
  Scenario scenario = make_scenario();
  add_unequal_runs(scenario, 600);
  check(scenario);
}

TEST_P(Attention, AnEighthOfTheDevice) {
  Scenario scenario = make_scenario();
  add_unequal_runs(scenario, 120);
  check(scenario, {.index = 0, .count = 8});
}

TEST_P(Attention, EveryPairingOfTensorSetsInEveryBatchAndHead) {
  Scenario scenario = make_scenario();
  std::vector keys = {scenario.place_keys(130, kStridedSet), scenario.place_keys(64, kPackedSet),
                      scenario.place_keys(77, kFlatSet)};
  for (int batch = 0; batch < 3; ++batch) {
    for (int head = 0; head < 4; ++head) {
      const QueryPlace place{batch, head, head % kTensorSets, batch};
      scenario.attend(scenario.place_queries(40 + 33 * head, place), keys);
      std::ranges::rotate(keys, keys.begin() + 1);
    }
  }
  check(scenario);
}

TEST_P(Attention, LseIsWrittenOnlyWhereWanted) {
  Scenario scenario = make_scenario();
  const KeyRun keys = scenario.place_keys(100);
  for (const int output_set : {kStridedSet, kPackedSet}) {
    QueryRun unwanted = scenario.place_queries(70, {.output_set = output_set});
    unwanted.lse_row = kNone;
    scenario.attend(unwanted, {keys});
  }
  scenario.attend(scenario.place_queries(70), {keys});
  check(scenario);
}

TEST_P(Attention, StatesStartContinueAndFinish) {
  Scenario scenario = make_scenario();
  const std::array keys = {scenario.place_keys(129), scenario.place_keys(64, kFlatSet),
                           scenario.place_keys(200, kPackedSet)};
  struct Chain {
    QueryRun queries;
    std::int64_t first_state;
    std::int64_t second_state;
  };
  std::vector<Chain> chains;
  for (const int rows : {1, 65, 128, 200}) {
    for (const bool in_place : {false, true}) {
      const std::int64_t state = scenario.place_state(rows);
      chains.push_back({scenario.place_queries(rows, {.batch = rows % 2, .head = in_place ? 1 : 0}),
                        state, in_place ? state : scenario.place_state(rows)});
    }
  }
  for (const Chain& chain : chains) {
    scenario.attend(chain.queries, {keys[0]}, kNone, chain.first_state);
  }
  scenario.start_next_launch();
  for (const Chain& chain : chains) {
    scenario.attend(chain.queries, {keys[1]}, chain.first_state, chain.second_state);
  }
  scenario.start_next_launch();
  for (const Chain& chain : chains) {
    scenario.attend(chain.queries, {keys[2]}, chain.second_state, kNone);
  }
  check(scenario);
}

TEST_P(Attention, AStateIsFinishedInOtherRunsThanStartedIt) {
  Scenario scenario = make_scenario();
  const QueryRun queries = scenario.place_queries(200);
  const std::int64_t state = scenario.place_state(queries.rows);
  scenario.attend(queries, {scenario.place_keys(90)}, kNone, state);
  scenario.start_next_launch();
  constexpr std::int64_t kCut = 77;
  scenario.attend(slice(queries, 0, kCut), {scenario.place_keys(30)}, state, kNone);
  scenario.attend(slice(queries, kCut, queries.rows - kCut), {scenario.place_keys(140)},
                  state + kCut * scenario.state_row_floats(), kNone);
  check(scenario);
}

TEST_P(Attention, EmptyPartialResultsInEveryOrder) {
  constexpr int kSteps = 3;
  constexpr int kOrders = 27;
  Scenario scenario = make_scenario();
  std::vector<QueryRun> queries(kOrders);
  std::vector<std::int64_t> states(kOrders);
  std::ranges::generate(queries, [&] { return scenario.place_queries(20); });
  std::ranges::generate(states, [&] { return scenario.place_state(20); });
  // A digit of the order in base 3 says what a step sees: no list, no valid key, or some keys.
  for (int step = 0, digit = 1; step < kSteps; ++step, digit *= 3) {
    if (step > 0) {
      scenario.start_next_launch();
    }
    const std::array<std::vector<KeyRun>, 3> lists = {
        {{}, {scenario.place_flagged_keys(Flags(70, 0))}, {scenario.place_keys(70)}}};
    for (int order = 0; order < kOrders; ++order) {
      scenario.attend(queries[order], lists[order / digit % 3], step == 0 ? kNone : states[order],
                      step == kSteps - 1 ? kNone : states[order]);
    }
  }
  check(scenario);
}

TEST_P(Attention, InvalidKeysHaveNoEffect) {
  Scenario scenario = make_scenario();
  const KeyRun plain = scenario.place_keys(100);
  int index = 0;
  for (const Flags& flags :
       {random_flags(300, 0.5), random_flags(257, 0.03), random_flags(256, 0.98), Flags(129, 1),
        valid_between(256, 0, 11), valid_between(400, 399, 400), valid_between(600, 270, 330),
        Flags(1, 0), Flags(300, 0)}) {
    const KeyRun flagged = scenario.place_flagged_keys(flags, index % kTensorSets);
    const QueryPlace place{.batch = index % 2};
    scenario.attend(scenario.place_queries(index % 2 == 0 ? 130 : 64, place), {flagged});
    scenario.attend(scenario.place_queries(20, place), {flagged, plain});
    scenario.attend(scenario.place_queries(20, place), {plain, flagged});
    ++index;
  }
  check(scenario);
}

TEST_P(Attention, HolesInSomeStepsOfLongListsThatMostTilesShare) {
  Scenario scenario = make_scenario();
  const KeyRun keys = scenario.place_flagged_keys(random_flags(2600, 0.996), kFlatSet);
  // Tiles without a partner meet holes in other steps than the tile beside them does.
  for (int index = 0; index < 6; ++index) {
    const int tiles = index % 3 == 0 ? 9 : 8;
    scenario.attend(scenario.place_queries(tiles * 128), {slice(keys, 70 * index, 2200)});
  }
  check(scenario, {.index = 0, .count = 8});
}

TEST_P(Attention, AHoleOrAnEndAtEveryRowOfAPieceInEveryTileHeight) {
  constexpr int kPiece = 64;
  Scenario scenario = make_scenario();
  // The first runs of each set have fewer rows before them than would fill their pieces.
  std::vector<std::vector<KeyRun>> lists;
  for (int row = 0; row < kPiece; ++row) {
    Flags hole(kPiece, 1);
    hole[row] = 0;
    lists.push_back({scenario.place_keys(row + 1), scenario.place_flagged_keys(hole, kPackedSet),
                     scenario.place_flagged_keys(valid_between(kPiece, 0, row), kFlatSet)});
  }
  for (const int rows : kRowsOfOneTile) {
    for (const std::vector<KeyRun>& list : lists) {
      scenario.attend(scenario.place_queries(rows), list);
    }
    scenario.start_next_launch();
  }
  check(scenario);
}

TEST_P(Attention, ScoresInTheHundreds) {
  Scenario scenario = make_scenario();
  scenario.query_deviation = 10.0F;
  scenario.key_deviation = 10.0F;
  add_direct_and_continued_runs(scenario);
  // With so few keys, all the scores of some rows are far below zero.
  scenario.attend(scenario.place_queries(200), {scenario.place_keys(2)});
  check(scenario);
}

TEST_P(Attention, ScoresInTheHundredsOverALongList) {
  Scenario scenario = make_scenario();
  scenario.query_deviation = 10.0F;
  scenario.key_deviation = 10.0F;
  add_long_list(scenario, 70);
  check(scenario);
}

// Rounding the scaled maximum alone would put the largest weight outside any type's range.
TEST_P(Attention, ScoresInTheBillions) {
  Scenario scenario = make_scenario();
  scenario.query_deviation = 20000.0F;
  scenario.key_deviation = 20000.0F;
  scenario.scale *= 10.0F;
  scenario.attend(scenario.place_queries(70), {scenario.place_keys(1100)});
  check(scenario);
}

TEST_P(Attention, ProductsAndSumsBeyondTheRangeOfFloat16) {
  Scenario scenario = make_scenario();
  scenario.query_deviation = 20000.0F;
  scenario.key_deviation = 20000.0F;
  scenario.value_deviation = 30000.0F;
  scenario.scale /= scenario.query_deviation * scenario.key_deviation;
  add_direct_and_continued_runs(scenario);
  check(scenario);
}

INSTANTIATE_TEST_SUITE_P(, Attention, testing::ValuesIn(configurations({128, 64})),
                         testing::PrintToStringParamName());

class OtherHeadSizes : public KernelFixture {};

TEST_P(OtherHeadSizes, SmallWithEveryFeature) {
  Scenario scenario = make_scenario();
  add_every_feature(scenario);
  check(scenario);
}

TEST_P(OtherHeadSizes, LongRuns) {
  Scenario scenario = make_scenario();
  add_direct_and_continued_runs(scenario);
  scenario.start_next_launch();
  add_long_list(scenario, 20);
  check(scenario);
}

INSTANTIATE_TEST_SUITE_P(, OtherHeadSizes, testing::ValuesIn(configurations({8, 32, 72, 80, 96})),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace seqweave::kernels::test
