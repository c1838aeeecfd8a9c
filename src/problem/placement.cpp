#include <numeric>

#include "base/fail.hpp"
#include "base/hash.hpp"
#include "base/limits.hpp"
#include "problem/mask_data.hpp"
#include "problem/placement_data.hpp"

namespace seqweave {

Placement finish_placement(PlacementData data) {
  data.hash = Hash().add(data.tokens).add(data.edges).value();
  return Placement(std::make_shared<const PlacementData>(std::move(data)));
}

Placement Placement::contiguous(std::int64_t tokens, int ranks,
                                const std::optional<BlockMask>& mask) {
  if (tokens < 0 || tokens > kMaxTokens) {
    fail("tokens is {}; expected 0 to {}", tokens, kMaxTokens);
  }
  if (ranks < 1 || ranks > kMaxRanks) {
    fail("ranks is {}; expected 1 to {}", ranks, kMaxRanks);
  }
  PlacementData data;
  if (mask) {
    mask->data().check_fits(tokens);
    data.tokens.assign(mask->token_order().begin(), mask->token_order().end());
  }
  if (data.tokens.empty()) {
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
