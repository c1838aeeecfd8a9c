// Seeded cases through the public interface, against fp64. SEQWEAVE_CASES sets how many, and
// SEQWEAVE_FIRST_SEED where they begin.

#include <gtest/gtest.h>

#include <cstdlib>
#include <numeric>
#include <random>

#include "base/threads.hpp"
#include "engine_support/numbers.hpp"
#include "seqweave/group.hpp"

namespace seqweave::testing {
namespace {

std::uint64_t setting(const char* name, std::uint64_t otherwise) {
  const char* const text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : otherwise;
}

/// A case, the nodes of its ranks, and how to call them.
class Draw {
 public:
  Case given;
  std::vector<std::int64_t> nodes;
  GroupAttentionOptions options;

  explicit Draw(std::uint64_t seed) : given(Case::random(seed, 40)), generator_(~seed) {
    if (one_in(3)) {
      reshape();
    }
    if (given.tokens() > 0 && one_in(3)) {
      reorder_mask();
    }
    const bool has_islands = given.tokens() > 0 && one_in(5);
    if (has_islands) {
      const std::uint64_t mask_seed = generator_();
      given.draw_islands(mask_seed, 1 + below(8));
    }
    // The search takes as long as fifty other cases.
    if (given.mask && one_in(50)) {
      given.placement = place(std::vector{given.mask}, given.ranks(), {given.tokens()});
      for (int rank = 0; rank < given.ranks(); ++rank) {
        given.holdings[rank].tokens = std::ssize(given.placement->indices(rank));
      }
    }
    const int most_nodes = 1 + below(4);
    const bool scattered = one_in(2);
    for (int rank = 0; rank < given.ranks(); ++rank) {
      nodes.push_back(scattered ? below(most_nodes) : rank * most_nodes / given.ranks());
    }
    options.mask = given.mask;
    options.placement = given.placement;
    options.overlap = !one_in(8);
    if (has_islands && one_in(2)) {
      options.strategy = "hybrid";
    } else {
      choose_strategy();
    }
  }

 private:
  int below(std::int64_t end) { return static_cast<int>(generator_() % end); }
  bool one_in(int odds) { return below(odds) == 0; }

  /// More ranks, or enough heads for several rounds and stages.
  void reshape() {
    const bool many_ranks = one_in(2);
    given.shape.batch = 1;
    given.shape.heads = many_ranks ? 1 + below(13) : 24 + below(40);
    given.shape.head_dim = 8;
    given.holdings.resize(many_ranks ? 6 + below(7) : 2 + below(3));
    for (Holding& holding : given.holdings) {
      holding.tokens = many_ranks ? below(16) : 20 + below(30);
    }
    given.placement.reset();
    given.mask.reset();
    given.keep.clear();
    if (given.tokens() > 0 && !one_in(3)) {
      const std::uint64_t seed = generator_();
      const int block = 1 + below(24);
      given.draw_mask(seed, 0.02 + 0.1 * below(6), block, block);
    }
  }

  /// Draws a mask along a shuffled order of the tokens, and restates it token by token.
  void reorder_mask() {
    const std::int64_t tokens = given.tokens();
    const std::uint64_t seed = generator_();
    const int query_block = 1 + below(32);
    given.draw_mask(seed, 0.3, query_block, 1 + below(32));
    std::vector<std::int32_t> order(tokens);
    std::iota(order.begin(), order.end(), 0);
    for (int swaps = 1 + below(tokens); swaps > 0; --swaps) {
      const int first = below(tokens);
      std::swap(order[first], order[below(tokens)]);
    }
    given.mask = BlockMask::from_dense(
        given.keep,
        {given.shape.batch, given.shape.heads, (tokens - 1) / given.query_block + 1,
         (tokens - 1) / given.key_block + 1},
        given.query_block, given.key_block, order);
    std::vector<std::uint8_t> keep(given.shape.planes() * tokens * tokens);
    for (int plane = 0; plane < given.shape.planes(); ++plane) {
      for (std::int64_t pair = 0; pair < tokens * tokens; ++pair) {
        keep[(plane * tokens + order[pair / tokens]) * tokens + order[pair % tokens]] =
            given.keeps(plane, pair / tokens, pair % tokens) ? 1 : 0;
      }
    }
    given.keep = std::move(keep);
    given.query_block = given.key_block = 1;
  }

  void choose_strategy() {
    const auto strategy =
        one_in(8) ? planner::Strategy::Auto : kStrategies[below(kStrategies.size())];
    options.strategy = to_string(strategy);
    if (strategy >= planner::Strategy::Usp && one_in(2)) {
      const int degree = std::gcd(given.ranks(), 1 + below(12));
      (one_in(2) ? options.ulysses_degree : options.ring_degree) = degree;
    }
  }

  std::mt19937_64 generator_;
};

TEST(Property, AnyShapeMaskShardsNodesAndStrategyGiveTheAnswerOfOneDevice) {
  setenv("SEQWEAVE_VERIFY", "1", 1);
  const std::uint64_t first = setting("SEQWEAVE_FIRST_SEED", 0);
  const std::uint64_t end = first + setting("SEQWEAVE_CASES", 30);
  for (std::uint64_t seed = first; seed < end && !HasFailure(); ++seed) {
    const Draw draw(seed);
    const Numbers numbers(draw.given, seed);
    std::vector<Group> groups =
        Group::local(std::vector<Device>(draw.given.ranks()), {}, draw.nodes);
    EXPECT_NO_THROW(run_on_threads(draw.given.ranks(), [&](int rank) {
      const auto context = device::open_context(Device{});
      Numbers::Shard video = numbers.video(*context, rank);
      Numbers::Shard text = numbers.text(*context);
      groups[rank].joint_attention(video.operands(), text.operands(), draw.options);
      video.check();
      text.check();
    }));
    EXPECT_FALSE(HasFailure()) << "seed " << seed << ", " << draw.options.strategy;
  }
}

}  // namespace
}  // namespace seqweave::testing
