#include "verify/verify.hpp"

#include <gtest/gtest.h>

#include "engine_support/cases.hpp"
#include "verify/byte_map.hpp"

namespace seqweave::testing {
namespace {

using plan::Lane;
using ::testing::IsSubstring;

/// A proved plan for each test to break.
class BrokenPlan : public ::testing::Test {
 protected:
  static Case make_case() {
    Case given = Case::even(3, 128, 3, 16);
    given.draw_mask(3, 0.6, 32, 32);
    given.shape.text_tokens = 4;
    given.holdings[1].padded = true;
    return given;
  }

  static Case scattered_case(std::uint64_t seed) {
    Case given = make_case();
    given.scatter(seed);
    return given;
  }

  std::string verdict() const {
    return message_of<verify::PlanError>([&] { verify::verify(problem_, plan_); });
  }

  /// The first or the last operation of that kind and lane.
  template <class Action>
  plan::Operation& find(Lane lane, bool last = false) {
    std::vector<plan::Operation*> found;
    for (plan::Operation& operation : plan_.operations) {
      if (operation.lane == lane && std::holds_alternative<Action>(operation.action)) {
        found.push_back(&operation);
      }
    }
    return *found.at(last ? found.size() - 1 : 0);
  }

  plan::Attend& attend() {
    return std::get<plan::Attend>(find<plan::Attend>(Lane::Compute).action);
  }

  Problem problem_ = make_case().problem();
  plan::Plan plan_ =
      proved_plan(problem_, Fabric::uniform(3, 64, Route::Staged), planner::Strategy::Demand);
};

TEST_F(BrokenPlan, AMissingTile) {
  ++attend().queries.back().keys_begin;
  EXPECT_PRED_FORMAT2(IsSubstring, "keys missing", verdict());
}

TEST_F(BrokenPlan, RowsDecodedAroundAnotherCentre) {
  Case coded = make_case();
  coded.shape.coded_wire = true;
  problem_ = coded.problem();
  plan_ = proved_plan(problem_, plan_.fabric, planner::Strategy::Demand);
  auto& runs = std::get<plan::Code>(find<plan::Code>(Lane::Compute, true).action).runs;
  runs.front().centre = runs.back().centre;
  EXPECT_PRED_FORMAT2(IsSubstring, "expected centres", verdict());
}

TEST_F(BrokenPlan, ATileTwice) {
  attend().keys.push_back(attend().keys.back());
  ++attend().queries.back().keys_end;
  EXPECT_PRED_FORMAT2(IsSubstring, "counted twice", verdict());
}

TEST_F(BrokenPlan, ATileThatTheMaskDrops) {
  // The first queries are text, and their list has every local key.
  plan::QueryRun& sparse = attend().queries.at(1);
  sparse.keys_begin = attend().queries.front().keys_begin;
  sparse.keys_end = attend().queries.front().keys_end;
  const std::string message = verdict();
  EXPECT_PRED_FORMAT2(IsSubstring, "that the mask does not keep", message);
  EXPECT_PRED_FORMAT2(::testing::IsNotSubstring, " 0 that the mask", message);
}

TEST_F(BrokenPlan, ScatteredQueriesWithTheKeysOfTheBlockBefore) {
  problem_ = scattered_case(1).problem();
  plan_ = proved_plan(problem_, plan_.fabric, planner::Strategy::Demand);
  // The run grows by one row, after many that it does have the keys for.
  auto& queries = attend().queries;
  const std::int64_t bytes = row_bytes(problem_.shape(), plan::RowKind::Elements);
  const auto run = std::ranges::adjacent_find(queries, [&](auto& first, auto& second) {
    return first.plane == second.plane && first.query + first.rows * bytes == second.query;
  });
  ASSERT_NE(run, queries.end());
  ++run->rows;
  EXPECT_PRED_FORMAT2(
      IsSubstring, "that the mask does not keep",
      message_of<verify::PlanError>([&] { verify::check_dataflow(problem_, plan_); }));
}

TEST_F(BrokenPlan, APlanForTokensScatteredInAnotherWay) {
  plan_ = proved_plan(scattered_case(1).problem(), plan_.fabric, planner::Strategy::Ulysses);
  problem_ = scattered_case(2).problem();
  EXPECT_PRED_FORMAT2(IsSubstring, "that the mask does not keep", verdict());
}

TEST_F(BrokenPlan, AStepRepeatedOnAState) {
  plan_ = proved_plan(problem_, Fabric::uniform(3, 64, Route::Direct), planner::Strategy::Ring);
  const auto middle = std::ranges::find_if(plan_.operations, [](const plan::Operation& operation) {
    const auto* attend = std::get_if<plan::Attend>(&operation.action);
    return attend != nullptr && attend->queries[0].state_in && attend->queries[0].state_out;
  });
  plan_.operations.insert(middle, plan::Operation(*middle));
  EXPECT_PRED_FORMAT2(IsSubstring, "counted twice", message_of<verify::PlanError>([&] {
                        verify::check_dataflow(problem_, plan_);
                      }));
}

TEST_F(BrokenPlan, APartialResultLeftOutOfAMerge) {
  --std::get<plan::Merge>(find<plan::Merge>(Lane::Compute).action).runs[0].parts;
  EXPECT_PRED_FORMAT2(IsSubstring, "keys missing", verdict());
}

TEST_F(BrokenPlan, ValuesOfOtherKeys) {
  attend().keys[0].value = attend().keys[0].key;
  EXPECT_PRED_FORMAT2(IsSubstring, "expected values", verdict());
}

TEST_F(BrokenPlan, TheFlagsOfOtherKeys) {
  for (plan::Operation& operation : plan_.operations) {
    if (auto* const launch = std::get_if<plan::Attend>(&operation.action)) {
      for (plan::KeyRun& run : launch->keys) {
        run.valid = run.valid + (run.valid.offset_bytes() > 0 ? -1 : 0);
      }
    }
  }
  EXPECT_PRED_FORMAT2(IsSubstring, "expected flags", verdict());
}

TEST_F(BrokenPlan, PaddedKeysWithoutTheirFlags) {
  for (plan::KeyRun& run : attend().keys) {
    run.valid = {};
  }
  EXPECT_PRED_FORMAT2(IsSubstring, "without their validity flags", verdict());
}

TEST_F(BrokenPlan, AnOutputThatIsNeverDelivered) {
  --std::get<plan::Copy>(find<plan::Copy>(Lane::Compute, true).action).runs[0].rows;
  EXPECT_PRED_FORMAT2(IsSubstring, "an output is missing", verdict());
}

TEST_F(BrokenPlan, AReadBeforeItsDataHasArrived) {
  find<plan::Attend>(Lane::Compute).after.clear();
  EXPECT_PRED_FORMAT2(IsSubstring, "race", verdict());
}

TEST_F(BrokenPlan, ABufferOverwrittenWhileItIsRead) {
  // The last upload is made again, without waiting for those who download it.
  plan::Operation& last = find<plan::Copy>(Lane::Send, true);
  plan::Operation clobber = last;
  clobber.after.clear();
  std::get<plan::Copy>(clobber.action).runs.resize(1);
  plan_.operations.push_back(clobber);
  EXPECT_PRED_FORMAT2(
      IsSubstring, "writes " + to_text(std::get<plan::Copy>(clobber.action).runs[0].to), verdict());
}

TEST_F(BrokenPlan, ARankThatEndsWithATransferInFlight) {
  plan_.ends.assign(3, {});
  EXPECT_PRED_FORMAT2(IsSubstring, "can start its next call before", verdict());
}

/// The same, with a mask that only the device knows.
class BrokenDynamicPlan : public BrokenPlan {
 protected:
  BrokenDynamicPlan() {
    problem_ = make_case().dynamic_problem();
    plan_ = proved_plan(problem_, Fabric::uniform(3, 64, Route::Staged), planner::Strategy::Demand);
  }
};

TEST_F(BrokenDynamicPlan, AGateForOtherTokens) {
  for (plan::CopyRun& run : std::get<plan::Copy>(find<plan::Copy>(Lane::Receive).action).runs) {
    run.gate = run.gate + 32;
  }
  EXPECT_PRED_FORMAT2(IsSubstring, "not those that their gate names", verdict());
}

TEST_F(BrokenDynamicPlan, AGateThatTakesScatteredRowsIntoTheNextBlock) {
  problem_ = scattered_case(1).dynamic_problem();
  plan_ = proved_plan(problem_, Fabric::uniform(3, 64, Route::Direct), planner::Strategy::Demand);
  auto& runs = std::get<plan::Copy>(find<plan::Copy>(Lane::Send).action).runs;
  const auto gated = std::ranges::find(runs, 0, [](auto& run) { return run.gate.plane; });
  ASSERT_NE(gated, runs.end());
  plan::CopyRun& run = *gated;
  // The run has a rank's part of the first block of 32, and may claim any place in that.
  run.gate.first_token = static_cast<std::int32_t>(32 - run.rows);
  EXPECT_NO_THROW(verify::verify(problem_, plan_));
  run.gate = run.gate + 1;
  EXPECT_PRED_FORMAT2(IsSubstring, "not those that their gate names", verdict());
}

TEST_F(BrokenDynamicPlan, KeysSwitchedByAnotherBlock) {
  ++attend().keys.at(attend().queries.back().keys_begin).block;
  EXPECT_PRED_FORMAT2(IsSubstring, "not switched by their own block", verdict());
}

TEST_F(BrokenDynamicPlan, ScatteredKeysThatReachIntoTheNextBlock) {
  problem_ = scattered_case(1).dynamic_problem();
  plan_ = proved_plan(problem_, plan_.fabric, planner::Strategy::Demand);
  ++attend().keys.at(attend().queries.back().keys_begin).rows;
  EXPECT_PRED_FORMAT2(IsSubstring, "not switched by their own block", verdict());
}

TEST_F(BrokenDynamicPlan, QueriesWithTheRowOfAnotherBlock) {
  attend().queries.at(1).mask_row = attend().queries.at(2).mask_row;
  EXPECT_PRED_FORMAT2(IsSubstring, "expected mask rows", verdict());
}

TEST_F(BrokenDynamicPlan, AChoiceWithoutOneRanksSummaries) {
  plan_ = planner::make_prediction_plan(problem_, Fabric::uniform(3, 64, Route::Staged),
                                        Predictor::top_k(0.5));
  auto& summaries = std::get<plan::Choose>(find<plan::Choose>(Lane::Compute).action).summaries;
  summaries[2] = summaries[1];
  EXPECT_PRED_FORMAT2(IsSubstring, "expected summaries of plane 2", verdict());
}

/// The same, on three nodes that exchange messages.
class BrokenMessages : public BrokenPlan {
 protected:
  BrokenMessages() {
    plan_ = proved_plan(problem_, cluster(3, 1, Route::Message), planner::Strategy::Ulysses);
  }

  /// Where a rank's first operation that sends, or that receives, is.
  std::int32_t position(int rank, bool sends) const {
    const auto found = std::ranges::find_if(plan_.operations, [&](const plan::Operation& one) {
      return one.rank == rank && one.lane == Lane::Network &&
             (std::get<plan::Copy>(one.action).runs[0].to.space() == plan::Space::Wire) == sends;
    });
    return static_cast<std::int32_t>(found - plan_.operations.begin());
  }

  plan::Copy& messages(int rank, bool sends) {
    return std::get<plan::Copy>(plan_.operations.at(position(rank, sends)).action);
  }
};

TEST_F(BrokenMessages, AReceiveThatIsTooShort) {
  --messages(1, false).runs[0].rows;
  EXPECT_PRED_FORMAT2(IsSubstring, "as message 0, rank 0 sends", verdict());
}

TEST_F(BrokenMessages, ASendThatNobodyReceives) {
  messages(1, false).runs.pop_back();
  EXPECT_PRED_FORMAT2(IsSubstring, "rank 1 receives nothing", verdict());
}

TEST_F(BrokenMessages, AReceiveThatNobodySends) {
  messages(0, true).runs.pop_back();
  EXPECT_PRED_FORMAT2(IsSubstring, "rank 0 sends nothing", verdict());
}

TEST_F(BrokenMessages, ReceivesOfEqualSizeInAnotherOrder) {
  std::vector<plan::CopyRun>& runs = messages(1, false).runs;
  ASSERT_EQ(runs[0].rows, runs[1].rows);
  std::swap(runs[0], runs[1]);
  EXPECT_PRED_FORMAT2(IsSubstring, "as message 0, rank 0 sends", verdict());
}

TEST_F(BrokenMessages, SendsThatBlockBeforeTheReceivesHaveStarted) {
  for (int rank = 0; rank < 3; ++rank) {
    ++messages(rank, false).batch;
  }
  EXPECT_PRED_FORMAT2(IsSubstring, "receives nothing", verdict());
}

TEST_F(BrokenMessages, AKernelInsideABatch) {
  // On a shared queue it would wait for a send that starts only with the receive behind it.
  plan_.operations.insert(plan_.operations.begin() + position(0, false),
                          {0, Lane::Compute, plan::Copy{}, {position(0, true)}});
  EXPECT_PRED_FORMAT2(IsSubstring, "batch 0",
                      message_of<verify::PlanError>([&] { verify::check_messages(plan_); }));
}

TEST_F(BrokenMessages, BatchesOutOfOrder) {
  for (int rank = 0; rank < 3; ++rank) {
    messages(rank, true).batch = messages(rank, false).batch = 9;
  }
  EXPECT_PRED_FORMAT2(IsSubstring, "but batch 9 ended before it", verdict());
}

TEST_F(BrokenMessages, AWaitInsideABatch) {
  plan_.operations[position(0, false)].after.push_back(position(0, true));
  EXPECT_PRED_FORMAT2(IsSubstring, "of its own batch", verdict());
}

TEST_F(BrokenMessages, ASignalBetweenNodes) {
  find<plan::Attend>(Lane::Compute).after.push_back(position(1, true));
  EXPECT_PRED_FORMAT2(IsSubstring, "can only send it messages", verdict());
}

TEST_F(BrokenMessages, AReceiveIntoWhatItsBatchSends) {
  messages(0, false).runs[0].to = messages(0, true).runs[0].from;
  EXPECT_PRED_FORMAT2(IsSubstring, "race: operation " + std::to_string(position(0, false)),
                      verdict());
}

TEST_F(BrokenMessages, APutWhereOnlyMessagesGo) {
  plan_ = proved_plan(problem_, cluster(3, 1, Route::Put), planner::Strategy::Torus);
  plan_.fabric = cluster(3, 1, Route::Message);
  EXPECT_PRED_FORMAT2(IsSubstring, "cannot write", verdict());
}

TEST_F(BrokenMessages, APutThatNobodyWaitsFor) {
  plan_ = proved_plan(problem_, cluster(3, 1, Route::Put), planner::Strategy::Ulysses);
  find<plan::Attend>(Lane::Compute).after.pop_back();
  EXPECT_PRED_FORMAT2(IsSubstring, "race", verdict());
}

TEST_F(BrokenPlan, AWaitCycle) {
  plan::Operation& receive = find<plan::Copy>(Lane::Receive);
  plan_.operations[receive.after.at(0)].after.push_back(
      static_cast<std::int32_t>(&receive - plan_.operations.data()));
  EXPECT_PRED_FORMAT2(IsSubstring, "deadlock", verdict());
}

TEST_F(BrokenPlan, AnArenaThatIsTooSmall) {
  plan_.footprints[2].arena_bytes /= 2;
  EXPECT_PRED_FORMAT2(IsSubstring, "out of bounds", verdict());
}

TEST_F(BrokenPlan, AKernelThatReadsAnotherRanksTensor) {
  attend().keys[0].key = plan::Address(1, plan::Space::Key, 0);
  EXPECT_PRED_FORMAT2(IsSubstring, "cannot read 1:k+0", verdict());
}

TEST(ByteMap, KeepsWhatAnAssignmentDoesNotCover) {
  ByteMap<int> map;
  map.assign({10, 30}, 1);
  map.assign({20, 25}, 2);
  std::vector<std::array<std::int64_t, 3>> seen;
  map.visit({5, 28},
            [&](ByteRange bytes, int value) { seen.push_back({bytes.begin, bytes.end, value}); });
  const decltype(seen) expected = {{5, 10, 0}, {10, 20, 1}, {20, 25, 2}, {25, 28, 1}};
  EXPECT_EQ(seen, expected);
}

}  // namespace
}  // namespace seqweave::testing
