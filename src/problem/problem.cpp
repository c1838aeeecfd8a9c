#include "problem/problem.hpp"

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/limits.hpp"
#include "problem/token_order.hpp"

namespace seqweave {
namespace {

void check_placement(const Placement& placement, std::span<const Holding> holdings) {
  if (placement.ranks() != std::ssize(holdings)) {
    fail("placement is for {} ranks; expected the group's {}", placement.ranks(), holdings.size());
  }
  for (int rank = 0; rank < placement.ranks(); ++rank) {
    if (std::ssize(placement.indices(rank)) != holdings[rank].tokens) {
      fail(
          "placement gives rank {} {} tokens, but its q has {}; expected tensors cut by "
          "placement.shard",
          rank, placement.indices(rank).size(), holdings[rank].tokens);
    }
  }
}

/// Walks the sequence in the mask's order and gives each position to the rank that holds it.
void deal_tokens(std::span<const Holding> holdings, std::span<const std::int32_t> mask_order,
                 const std::optional<Placement>& placement, std::int64_t tokens,
                 std::vector<Shard>& shards) {
  struct Seat {
    std::int32_t rank;
    std::int32_t row;
  };
  std::vector<Seat> seats(tokens);
  std::int64_t next = 0;
  for (std::int32_t rank = 0; rank < std::ssize(holdings); ++rank) {
    const auto indices = placement ? placement->indices(rank) : std::span<const std::int32_t>();
    shards[rank].caller_rows.reserve(holdings[rank].tokens);
    for (std::int32_t row = 0; row < holdings[rank].tokens; ++row, ++next) {
      seats[placement ? indices[row] : next] = {rank, row};
    }
  }
  for (std::int64_t position = 0; position < tokens; ++position) {
    const Seat seat = seats[mask_order.empty() ? position : mask_order[position]];
    shards[seat.rank].tokens.append({position, position + 1});
    shards[seat.rank].caller_rows.push_back(seat.row);
  }
  for (Shard& shard : shards) {
    if (std::ranges::is_sorted(shard.caller_rows)) {
      shard.caller_rows.clear();
    }
    shard.caller_rows.shrink_to_fit();
  }
}

}  // namespace

bool is_coded(const std::optional<std::string>& wire) {
  if (wire && *wire != "fp8") {
    fail("wire is '{}'; expected fp8, or none for a lossless call", *wire);
  }
  return wire.has_value();
}

Problem::Problem(const Shape& shape, std::span<const Holding> holdings,
                 std::optional<BlockMask> mask, const std::optional<Placement>& placement,
                 const BlockGrid* dynamic)
    : shape_(shape), shards_(holdings.size()), mask_(std::move(mask)) {
  for (const Holding& holding : holdings) {
    tokens_ += holding.tokens;
  }
  if (text().end > kMaxTokens) {
    fail("the ranks hold {} tokens in all; expected at most {}", text().end, kMaxTokens);
  }
  if (placement) {
    check_placement(*placement, holdings);
  }
  if (mask_) {
    mask_->data().check_fits(shape.batch, shape.heads, tokens_);
  }
  dense_ = Pattern::dense(tokens_);

  std::span<const std::int32_t> order;
  if (mask_ || dynamic != nullptr) {
    order = mask_ ? mask_->token_order() : dynamic->token_order();
  }
  check_order_fits(order, tokens_);

  // Without a mask no order differs from another, so the cheapest is taken.
  if (!order.empty() || (placement && (mask_ || dynamic != nullptr))) {
    deal_tokens(holdings, order, placement, tokens_, shards_);
  } else {
    std::int64_t begin = 0;
    for (int rank = 0; rank < ranks(); ++rank) {
      shards_[rank].tokens.append({begin, begin + holdings[rank].tokens});
      begin += holdings[rank].tokens;
    }
  }
  for (int rank = 0; rank < ranks(); ++rank) {
    shards_[rank].in_place = holdings[rank].addressable && shards_[rank].caller_rows.empty();
    shards_[rank].padded = holdings[rank].padded;
    shards_[rank].rows = holdings[rank].tokens;
  }
  if (dynamic != nullptr) {
    cut_into_blocks(*dynamic, holdings);
  }
}

void Problem::cut_into_blocks(const BlockGrid& grid, std::span<const Holding> holdings) {
  shape_.query_block_size = grid.query_block_size();
  shape_.key_block_size = grid.key_block_size();
  shape_.key_blocks = ceil_div(tokens_, grid.key_block_size());
  if (shape_.key_blocks > kMaxDynamicKeyBlocks) {
    fail("block_size cuts {} tokens into {} blocks of keys; expected at most {} in a dynamic mask",
         tokens_, shape_.key_blocks, kMaxDynamicKeyBlocks);
  }
  for (int rank = 0; rank < ranks(); ++rank) {
    Shard& shard = shards_[rank];
    for (const TokenRange range : shard.tokens.ranges()) {
      shard.query_blocks.append(
          {range.begin / grid.query_block_size(), ceil_div(range.end, grid.query_block_size())});
    }
    const auto& given = holdings[rank].mask_extent;
    if (given && *given != std::array{shard.query_blocks.size(), shape_.key_blocks}) {
      fail(
          "mask has {} x {} blocks on rank {}; expected {} x {}: a row for each block of {} "
          "queries "
          "of which the rank holds a token, and a column for each block of {} keys",
          (*given)[0], (*given)[1], rank, shard.query_blocks.size(), shape_.key_blocks,
          grid.query_block_size(), grid.key_block_size());
    }
  }
}

int Problem::pattern_index(int plane) const {
  if (!mask_) {
    return 0;
  }
  const MaskData& mask = mask_->data();
  const std::int64_t batch = plane / shape_.heads % mask.batch;
  const std::int64_t head = plane % shape_.heads % mask.heads;
  return mask.pattern_of[batch * mask.heads + head];
}

const Pattern& Problem::pattern(int plane) const {
  return mask_ ? mask_->data().patterns[pattern_index(plane)] : dense_;
}

std::int64_t Problem::pairs(int plane, const TokenSet& queries) const {
  return pattern(plane).pairs_of(queries, tokens_) + 2 * queries.size() * shape_.text_tokens;
}

TokenSet Problem::keys_wanted(int plane, std::span<const int> owners) const {
  const TokenSet all(TokenRange{0, tokens_});
  TokenSet wanted;
  for (auto owner = owners.begin(); owner != owners.end() && wanted != all; ++owner) {
    const auto [entry, added] = keys_wanted_.try_emplace({pattern_index(plane), *owner});
    if (added) {
      entry->second = pattern(plane).keys_of(shard(*owner).tokens).intersected(all);
    }
    wanted = wanted.united(entry->second);
  }
  return wanted;
}

}  // namespace seqweave
