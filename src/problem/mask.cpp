#include <fmt/ranges.h>

#include <unordered_map>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/hash.hpp"
#include "base/limits.hpp"
#include "problem/mask_data.hpp"

namespace seqweave {

Pattern Pattern::dense(std::int64_t tokens) {
  Pattern pattern;
  pattern.append({0, tokens}, TokenSet(TokenRange{0, tokens}));
  return pattern;
}

void Pattern::append(TokenRange queries, TokenSet keys) {
  if (rows_.use_count() > 1) {
    rows_ = std::make_shared<Rows>(*rows_);
  }
  auto& [bands, key_set_of, key_sets, key_counts, key_set_by_hash] = *rows_;
  if (!bands.empty() && key_sets[key_set_of.back()] == keys) {
    bands.back().end = queries.end;
  } else if (!queries.empty()) {
    const auto [entry, added] = key_set_by_hash.try_emplace(Hash().add(keys.ranges()).value());
    if (added || key_sets[entry->second] != keys) {
      entry->second = static_cast<std::int32_t>(key_sets.size());
      key_counts.push_back(keys.size());
      key_sets.push_back(std::move(keys));
    }
    bands.push_back(queries);
    key_set_of.push_back(entry->second);
  }
}

TokenSet Pattern::keys_of(const TokenSet& queries) const {
  TokenSet all;
  std::ptrdiff_t previous = -1;
  for_each_overlap(queries.ranges(), bands(), [&](TokenRange, std::ptrdiff_t band) {
    if (band != previous) {
      all = all.united(keys(band));
    }
    previous = band;
  });
  return all;
}

std::int64_t Pattern::pairs_of(const TokenSet& queries, std::int64_t tokens) const {
  std::int64_t pairs = 0;
  for_each_overlap(queries.ranges(), bands(), [&](TokenRange rows, std::ptrdiff_t band) {
    const TokenSet& keys = this->keys(band);
    const std::int64_t excess = keys.empty() ? 0 : keys.ranges().back().end - tokens;
    pairs += rows.size() * (rows_->key_counts[key_set(band)] - std::max<std::int64_t>(excess, 0));
  });
  return pairs;
}

std::uint64_t Pattern::hash() const {
  Hash hash;
  hash.add(rows_->bands).add(rows_->key_set_of);
  for (const TokenSet& keys : rows_->key_sets) {
    hash.add(keys.ranges());
  }
  return hash.value();
}

BlockAxis BlockAxis::uniform(std::int64_t blocks, std::int64_t block_size) {
  BlockAxis axis{.edges = {}, .block_size = block_size};
  for (std::int64_t edge = 0; edge <= blocks; ++edge) {
    axis.edges.push_back(edge * block_size);
  }
  return axis;
}

BlockAxis BlockAxis::exact(std::int64_t tokens, std::int64_t block_size) {
  BlockAxis axis = uniform(ceil_div(tokens, block_size), block_size);
  axis.edges.back() = tokens;
  axis.block_size = 0;
  return axis;
}

void check_extent(const char* name, const masks::Extent& extent) {
  double volume = 1;
  for (const std::int64_t side : extent) {
    volume *= static_cast<double>(side);
  }
  if (std::ranges::min(extent) < 1 || volume > static_cast<double>(kMaxTokens)) {
    fail("{} is ({}); expected three positive sides with at most {} tokens in all", name,
         fmt::join(extent, ", "), kMaxTokens);
  }
}

void MaskData::check_fits(std::int64_t tensor_batch, std::int64_t tensor_heads,
                          std::int64_t tokens) const {
  if (batch != 1 && batch != tensor_batch) {
    fail("mask has batch {}; expected 1 or the tensors' {}", batch, tensor_batch);
  }
  if (heads != 1 && heads != tensor_heads) {
    fail("mask has {} heads; expected 1 or the tensors' {}", heads, tensor_heads);
  }
  if (mask_mod_reads.batch && batch != tensor_batch) {
    fail("mask has batch 1, but its mask_mod reads the batch index; expected one made with B={}",
         tensor_batch);
  }
  if (mask_mod_reads.head && heads != tensor_heads) {
    fail("mask has 1 head, but its mask_mod reads the head index; expected one made with H={}",
         tensor_heads);
  }
  check_fits(tokens);
}

void MaskData::check_fits(std::int64_t tokens) const {
  if (query.block_size == 0) {
    if (tokens != query.edges.back()) {
      fail("mask is for {} tokens; expected the {} of the whole sequence, without text{}",
           query.edges.back(), tokens, token_order ? ", as the length of its token order" : "");
    }
    return;
  }
  const std::int64_t query_blocks = ceil_div(tokens, query.block_size);
  const std::int64_t key_blocks = ceil_div(tokens, key.block_size);
  if (query.blocks() != query_blocks || key.blocks() != key_blocks) {
    fail(
        "mask has {} x {} blocks of {} x {} tokens; expected {} x {} blocks for the {} tokens of "
        "the whole sequence, without text",
        query.blocks(), key.blocks(), query.block_size, key.block_size, query_blocks, key_blocks,
        tokens);
  }
}

BlockMask finish_mask(MaskData data) {
  Hash hash;
  hash.add(data.batch).add(data.heads).add(data.query.edges).add(data.key.edges);
  hash.add(data.query.block_size).add(data.mask_mod_reads.batch).add(data.mask_mod_reads.head);
  if (data.token_order) {
    hash.add(*data.token_order);
  }
  std::vector<std::uint64_t> hashes(data.patterns.size());
  std::ranges::transform(data.patterns, hashes.begin(), &Pattern::hash);
  std::vector<Pattern> distinct;
  std::unordered_map<std::uint64_t, std::int32_t> known;
  for (std::int32_t& index : data.pattern_of) {
    hash.add(hashes[index]);
    const auto [entry, added] = known.emplace(hashes[index], distinct.size());
    if (added) {
      distinct.push_back(std::move(data.patterns[index]));
    }
    index = entry->second;
  }
  data.patterns = std::move(distinct);
  data.hash = hash.value();
  return BlockMask(std::make_shared<const MaskData>(std::move(data)));
}

double BlockMask::density() const {
  const std::int64_t queries = data_->query.edges.back();
  const std::int64_t keys = data_->key.edges.back();
  double kept = 0;
  for (const std::int32_t index : data_->pattern_of) {
    const Pattern& pattern = data_->patterns[index];
    kept += static_cast<double>(pattern.pairs_of(TokenSet(TokenRange{0, queries}), keys));
  }
  return kept / static_cast<double>(queries * keys) / static_cast<double>(data_->pattern_of.size());
}

std::span<const std::int32_t> BlockMask::token_order() const {
  return data_->token_order ? *data_->token_order : std::span<const std::int32_t>();
}

}  // namespace seqweave
