#include <numeric>

#include "base/fail.hpp"
#include "base/hash.hpp"
#include "base/limits.hpp"
#include "problem/mask_data.hpp"
#include "problem/placement_data.hpp"
#include "problem/token_order.hpp"

namespace seqweave {
namespace {

void check_counts(std::int64_t tokens, int ranks) {
  if (tokens < 0 || tokens > kMaxTokens) {
    fail("tokens is {}; expected 0 to {}", tokens, kMaxTokens);
  }
  if (ranks < 1 || ranks > kMaxRanks) {
    fail("ranks is {}; expected 1 to {}", ranks, kMaxRanks);
  }
}

/// An empty `order` is the model's.
Placement cut_into_runs(std::int64_t tokens, int ranks, std::span<const std::int32_t> order) {
  PlacementData data{.tokens = {order.begin(), order.end()}};
  if (order.empty()) {
    data.tokens.resize(tokens);
    std::iota(data.tokens.begin(), data.tokens.end(), 0);
  }
  // Cuts at whole kernel tiles leave no short tile, where that costs little balance.
  constexpr std::int64_t kTileTokens = 128;
  const std::int64_t step = tokens / ranks >= 32 * kTileTokens ? kTileTokens : 1;
  for (int rank = 0; rank < ranks; ++rank) {
    data.edges.push_back((tokens * rank / ranks + step / 2) / step * step);
  }
  data.edges.push_back(tokens);
  return finish_placement(std::move(data));
}

}  // namespace

Placement finish_placement(PlacementData data) {
  data.hash = Hash().add(data.tokens).add(data.edges).value();
  return Placement(std::make_shared<const PlacementData>(std::move(data)));
}

Placement Placement::contiguous(std::int64_t tokens, int ranks,
                                const std::optional<BlockMask>& mask) {
  check_counts(tokens, ranks);
  if (!mask) {
    return cut_into_runs(tokens, ranks, {});
  }
  mask->data().check_fits(tokens);
  return cut_into_runs(tokens, ranks, mask->token_order());
}

Placement Placement::along(std::int64_t tokens, int ranks, const BlockGrid& grid) {
  check_counts(tokens, ranks);
  check_order_fits(grid.token_order(), tokens);
  return cut_into_runs(tokens, ranks, grid.token_order());
}

int Placement::ranks() const { return static_cast<int>(data_->edges.size()) - 1; }

std::int64_t Placement::tokens() const { return data_->edges.back(); }

std::span<const std::int32_t> Placement::indices(int rank) const {
  if (rank < 0 || rank >= ranks()) {
    fail("rank is {}; expected 0 to {}", rank, ranks() - 1);
  }
  return std::span(data_->tokens)
      .subspan(data_->edges[rank], data_->edges[rank + 1] - data_->edges[rank]);
}

}  // namespace seqweave
