// Each piece of a copy costs the host and a copy engine time, so there should be few.

#include <gtest/gtest.h>

#include <numeric>
#include <random>
#include <set>

#include "engine_support/cases.hpp"
#include "runtime/call.hpp"
#include "runtime/series.hpp"

namespace seqweave::testing {
namespace {

using plan::Lane;
using plan::Space;
using planner::Strategy;

/// The runs of rank 0's copies on a lane, copy by copy.
std::vector<std::vector<plan::CopyRun>> copies_on(Lane lane, const plan::Plan& plan) {
  std::vector<std::vector<plan::CopyRun>> copies;
  for (const plan::Operation& operation : plan.operations) {
    if (operation.rank == 0 && operation.lane == lane) {
      copies.push_back(std::get<plan::Copy>(operation.action).runs);
    }
  }
  return copies;
}

plan::Plan ulysses_on_eight(std::int64_t tokens_each, Route route) {
  return proved_plan(Case::even(8, tokens_each, 24, 128).problem(), Fabric::uniform(8, 132, route),
                     Strategy::Ulysses);
}

TEST(Pieces, SlicesOfInputsEndBetweenUploads) {
  constexpr std::int64_t kTokensEach = 14400;
  int slices = 0;
  for (const auto& runs : copies_on(Lane::Send, ulysses_on_eight(kTokensEach, Route::Staged))) {
    if (is_tensor(runs.front().from.space())) {
      ++slices;
      for (const plan::CopyRun& run : runs) {
        EXPECT_EQ(run.rows, kTokensEach);
      }
    }
  }
  EXPECT_GT(slices, 3) << "the three waves were not sliced";
}

TEST(Pieces, RunsThatAMaskCutsMustBeLongerToGoUpInPlace) {
  constexpr std::int64_t kMegabyteRows = 4096;
  // Every query wants every `step`-th of a shard's four blocks.
  const auto uploads_in_place = [](std::int64_t block_rows, int step) {
    Case layer = Case::even(2, 4 * block_rows, 1, 128);
    std::vector<std::int32_t> starts = {0};
    std::vector<std::int32_t> blocks;
    for (int row = 0; row < 8; ++row) {
      for (int block = 0; block < 8; block += step) {
        blocks.push_back(block);
      }
      starts.push_back(static_cast<std::int32_t>(blocks.size()));
    }
    layer.mask = BlockMask::from_bsr(starts, blocks, {block_rows, block_rows});
    const plan::Plan plan =
        proved_plan(layer.problem(), Fabric::uniform(2, 132, Route::Staged), Strategy::Demand);
    return is_tensor(copies_on(Lane::Send, plan).front().front().from.space());
  };
  EXPECT_FALSE(uploads_in_place(kMegabyteRows / 8, 1));
  EXPECT_TRUE(uploads_in_place(kMegabyteRows / 4, 1));
  EXPECT_FALSE(uploads_in_place(kMegabyteRows, 2));
  EXPECT_TRUE(uploads_in_place(2 * kMegabyteRows, 2));
}

TEST(Pieces, AnOwnersQueriesKeysAndValuesTravelAsOne) {
  constexpr std::int64_t kTokensEach = 14336;
  const auto inputs = copies_on(Lane::Send, ulysses_on_eight(kTokensEach, Route::Direct)).front();
  ASSERT_EQ(inputs.size(), 1);
  EXPECT_EQ(inputs.front().rows, 3 * kTokensEach);
}

TEST(Pieces, ShardsThatEndInsideATileStayOneRunOfKeys) {
  const auto key_runs = [](std::int64_t tokens_each) {
    const plan::Plan plan =
        planner::make_plan(Case::even(8, tokens_each, 8, 128).problem(),
                           Fabric::uniform(8, 132, Route::Direct), {Strategy::Ulysses, false})
            .plan;
    const auto launch = std::ranges::find_if(plan.operations, [](const auto& operation) {
      return std::holds_alternative<plan::Attend>(operation.action);
    });
    return std::get<plan::Attend>(launch->action).keys.size();
  };
  EXPECT_EQ(key_runs(1000), 2) << "expected the worker's own keys, and all others";
  EXPECT_EQ(key_runs(1024), 8);
}

TEST(Pieces, PlansThatGroupByOwnerVerify) {
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    Case drawn = Case::even(2 + static_cast<int>(seed % 4), 256, 5, 64);
    drawn.holdings[0] = {.tokens = 128, .addressable = seed % 2 == 0, .padded = seed % 3 == 0};
    drawn.shape.text_tokens = static_cast<std::int64_t>(seed % 5);
    drawn.shape.coded_wire = seed >= 8;
    drawn.draw_mask(seed, 0.3, 64, 48);
    const Fabric fabric = mixed_fabric(drawn.ranks(), seed);
    for (const Strategy strategy : {Strategy::Ulysses, Strategy::Demand, Strategy::Hybrid}) {
      EXPECT_NO_THROW(proved_plan(drawn.problem(), fabric, strategy));
      EXPECT_NO_THROW(proved_plan(drawn.dynamic_problem(), fabric, strategy));
    }
  }
}

TEST(Pieces, ShortTextSharesWavesAndLongTextHasItsOwn) {
  const auto count_merges = [](std::int64_t text_tokens) {
    Case layer = hunyuan_layer(2);
    layer.shape.text_tokens = text_tokens;
    const plan::Plan plan =
        proved_plan(layer.problem(), Fabric::uniform(2, 132, Route::Staged), Strategy::Demand);
    return std::ranges::count_if(plan.operations, [](const plan::Operation& operation) {
      return operation.rank == 0 && std::holds_alternative<plan::Merge>(operation.action);
    });
  };
  EXPECT_EQ(count_merges(16), 1);
  EXPECT_GT(count_merges(2048), 2);
}

TEST(Pieces, StagingMemoryIsReusedOnlyBeyondFourShards) {
  constexpr std::int64_t kShardBytes = std::int64_t{14400} * 24 * 256;
  const auto uploads_wait_for_downloads = [](const plan::Plan& plan) {
    return std::ranges::any_of(plan.operations, [&](const plan::Operation& operation) {
      return operation.lane == Lane::Send && std::ranges::any_of(operation.after, [&](int index) {
               return plan.operations[index].lane == Lane::Receive &&
                      plan.operations[index].rank != operation.rank;
             });
    });
  };
  EXPECT_FALSE(uploads_wait_for_downloads(ulysses_on_eight(14400, Route::Staged)));

  // The ring uploads 14 shards.
  const plan::Plan ring = proved_plan(Case::even(8, 14400, 24, 128).problem(),
                                      Fabric::uniform(8, 132, Route::Staged), Strategy::Ring);
  EXPECT_TRUE(uploads_wait_for_downloads(ring));
  EXPECT_LE(ring.footprints[0].staging_bytes, 4 * kShardBytes);
}

TEST(Pieces, EqualRunsAtEqualDistancesGoUpAsOne) {
  constexpr std::int64_t kTokens = 100;
  constexpr std::int64_t kHeads = 2;
  constexpr std::int64_t kChannels = 8;
  constexpr std::int64_t kRowBytes = kChannels * sizeof(float);
  struct Run {
    std::int64_t head;
    std::int64_t first_token;
    std::int64_t rows;
  };
  // Each line is one upload. It differs from the one before in distance, length, head or direction.
  const std::vector<std::vector<Run>> uploads = {{{0, 0, 4}, {0, 10, 4}, {0, 20, 4}},
                                                 {{0, 31, 4}, {0, 40, 4}},
                                                 {{0, 49, 1}, {0, 51, 1}, {0, 53, 1}},
                                                 {{1, 55, 1}},
                                                 {{1, 50, 1}, {1, 99, 1}}};
  plan::Copy copy;
  std::vector<float> expected;
  for (const std::vector<Run>& runs : uploads) {
    for (const auto [head, first_token, rows] : runs) {
      copy.runs.push_back({{0, Space::Key, (head * kTokens + first_token) * kRowBytes},
                           {0, Space::Staging, std::ssize(expected) / kChannels * kRowBytes},
                           rows});
      for (std::int64_t element = 0; element < rows * kChannels; ++element) {
        const std::int64_t row = (first_token + element / kChannels) * kHeads + head;
        expected.push_back(static_cast<float>(row * kChannels + element % kChannels));
      }
    }
  }
  Case given = Case::even(1, kTokens, kHeads, kChannels);
  given.shape.type = ElementType::Float32;
  const Fabric fabric = Fabric::uniform(1, 1, Route::Staged);
  const plan::Plan plan = {.shape = given.shape,
                           .footprints = {{.staging_bytes = kTokens * kRowBytes}},
                           .operations = {{.lane = Lane::Send, .action = copy}},
                           .ends = {{}},
                           .fabric = fabric};

  const auto context = device::open_context(Device{});
  runtime::Membership membership = {seat(make_board_memory(1), 0, 1), fabric};
  runtime::Workspace workspace(*context, membership, false);
  workspace.grow(plan.footprints);
  const runtime::Program program = runtime::compile(given.problem(), plan, 0, *context,
                                                    runtime::Kernels::load("cpu", *context), 1);
  const auto& joined = std::get<std::vector<runtime::Upload>>(program.instructions[0].work);
  EXPECT_EQ(joined.size(), uploads.size());

  std::vector<float> keys(kTokens * kHeads * kChannels);
  std::iota(keys.begin(), keys.end(), 0.0F);
  runtime::Call call;
  call[Space::Key] =
      Tensor::packed(keys.data(), given.shape.type, Device{}, {1, kTokens, kHeads, kChannels});
  std::vector<device::StridedCopy> copies;
  runtime::bind_uploads(joined, call, workspace, copies);
  context->make_queue()->gather(copies);
  const auto* const staged =
      reinterpret_cast<const float*>(workspace.resolve({0, Space::Staging, 0}));
  EXPECT_EQ(std::vector(staged, staged + expected.size()), expected);
}

/// From staging memory at `from` on `sender`, to `to` in the arena of rank 0.
runtime::Transfer download(int sender, std::int64_t from, std::int64_t to, std::int64_t bytes) {
  return {{sender, Space::Staging, from}, {0, Space::Arena, to}, bytes, {}};
}

TEST(Pieces, EqualRunsAtEqualDistancesComeDownAsOne) {
  std::vector<runtime::Transfer> transfers;
  for (std::int64_t index = 0; index < 8; ++index) {
    transfers.push_back(download(1, 100 * index, 30 * index, 10));
    transfers.push_back(download(1, 100 * index + 20, 30 * index + 10, 10));
    // These go backwards, come from several ranks, and change their distance.
    transfers.push_back(download(2, 100 * index, 2000 - 30 * index, 10));
    transfers.push_back(download(1 + static_cast<int>(index), 5000, 3000 + 30 * index, 20));
    transfers.push_back(download(3, 100 * index + index / 7, 4000 + 30 * index, 10));
  }
  const std::vector<runtime::Series> found = runtime::extract_series(transfers);
  ASSERT_EQ(found.size(), 2);
  for (const auto& [first, count, from_period_bytes, to_period_bytes] : found) {
    EXPECT_EQ(std::tuple(first.from.rank(), count, from_period_bytes, to_period_bytes),
              std::tuple(1, 8, 100, 30));
  }
  ASSERT_EQ(transfers.size(), 24);
  EXPECT_EQ(transfers.front().to.offset_bytes(), 2000);
}

TEST(Pieces, SeriesAndTheRestAreExactlyTheTransfersGiven) {
  using Entry = std::tuple<plan::Address, plan::Address, std::int64_t>;
  std::size_t all_series = 0;
  for (unsigned seed = 0; seed < 50; ++seed) {
    std::mt19937 generator(seed);
    std::vector<runtime::Transfer> transfers;
    std::multiset<Entry> given;
    for (std::int64_t slot = 0; slot < 200; ++slot) {
      if (generator() % 10 != 0) {
        const auto& [from, to, bytes, gate] = transfers.emplace_back(download(
            1 + static_cast<int>(slot % 2), 8 * slot, 4 * slot, generator() % 12 == 0 ? 2 : 4));
        given.emplace(from, to, bytes);
      }
    }
    std::ranges::shuffle(transfers, generator);
    std::multiset<Entry> kept;
    for (const runtime::Series& series : runtime::extract_series(transfers)) {
      ++all_series;
      for (std::int64_t index = 0; index < series.count; ++index) {
        kept.emplace(series.first.from + index * series.from_period_bytes,
                     series.first.to + index * series.to_period_bytes, series.first.bytes);
      }
    }
    for (const runtime::Transfer& transfer : transfers) {
      kept.emplace(transfer.from, transfer.to, transfer.bytes);
    }
    EXPECT_EQ(kept, given) << "seed " << seed;
  }
  EXPECT_GT(all_series, 50);
}

}  // namespace
}  // namespace seqweave::testing
