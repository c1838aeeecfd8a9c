#include "runtime/workspace.hpp"

#include <gtest/gtest.h>

#include "base/threads.hpp"
#include "engine_support/cases.hpp"

namespace seqweave::testing {
namespace {

using plan::Space;
using runtime::Workspace;

/// Calls `body(rank, workspace, board)` on a thread for each of three ranks that stage their rows.
template <class Body>
void on_staged_ranks(const Body& body) {
  constexpr int kRanks = 3;
  const device::Memory board = make_board_memory(kRanks);
  run_on_threads(kRanks, [&](int rank) {
    const auto context = device::open_context(Device{});
    runtime::Membership membership = {seat(board, rank, kRanks),
                                      Fabric::uniform(kRanks, 1, Route::Staged)};
    Workspace workspace(*context, membership, false);
    body(rank, workspace, membership.board);
  });
}

TEST(Workspace, StagingMemoryOutlivesTheGrowthOfAnArena) {
  on_staged_ranks([](int rank, Workspace& workspace, runtime::Board& board) {
    workspace.grow({{100, 1000}, {100, 2000}, {100, 3000}});
    *workspace.resolve({rank, Space::Staging, 999}) = static_cast<std::byte>(rank + 1);
    workspace.grow({{100, 1000}, {500, 10}, {50, 3000}});
    EXPECT_EQ(workspace.own().arena_bytes, 500);
    EXPECT_EQ(workspace.own().staging_bytes, 1000 * (rank + 1));
    for (int owner = 0; owner < board.size(); ++owner) {
      EXPECT_EQ(static_cast<int>(*workspace.resolve({owner, Space::Staging, 999})), owner + 1);
      EXPECT_EQ(workspace.handles()[owner].staging.process, transport::process_token());
    }
  });
}

TEST(Workspace, ArenasThatGrowAgainTakeTheLargestNeedOnEveryRankThatHasOne) {
  on_staged_ranks([](int rank, Workspace& workspace, runtime::Board&) {
    workspace.grow({{300, 10}, {100, 10}, {0, 10}});
    workspace.grow({{300, 20}, {100, 10}, {0, 10}});
    EXPECT_EQ(workspace.own().arena_bytes, (std::array{300, 100, 0}[rank]));
    workspace.grow({{250, 10}, {101, 10}, {0, 10}});
    EXPECT_EQ(workspace.own().arena_bytes, (std::array{300, 250, 0}[rank]));
    EXPECT_TRUE(workspace.fits({{100, 10}, {250, 10}, {0, 10}}));
  });
}

TEST(Workspace, StagingMemoryThatGrowsAgainGetsRoomToSpareOnEveryRankThatHasAny) {
  on_staged_ranks([](int rank, Workspace& workspace, runtime::Board& board) {
    workspace.grow({{100, 4000}, {100, 2000}, {100, 0}});
    workspace.grow({{100, 4000}, {100, 2001}, {100, 0}});
    EXPECT_EQ(workspace.own().staging_bytes, rank == 2 ? 0 : 5000);
    EXPECT_TRUE(workspace.fits({{100, 5000}, {100, 5000}, {100, 0}}));
    if (rank == 1) {
      *workspace.resolve({1, Space::Staging, 4999}) = std::byte{7};
    }
    board.barrier("write");
    EXPECT_EQ(*workspace.resolve({1, Space::Staging, 4999}), std::byte{7});

    workspace.release();
    workspace.grow({{100, 10}, {100, 20}, {100, 30}});
    EXPECT_EQ(workspace.own().staging_bytes, 10 * (rank + 1));
  });
}

}  // namespace
}  // namespace seqweave::testing
