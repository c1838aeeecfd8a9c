#include "placement/mask_set.hpp"

#include <map>

#include "base/fail.hpp"
#include "base/limits.hpp"
#include "problem/islands.hpp"

namespace seqweave::placement {
namespace {

using Masks = std::span<const std::optional<BlockMask>>;

std::int64_t sequence_length(Masks masks, std::optional<std::int64_t> length) {
  for (const auto& mask : masks) {
    if (!length && mask && mask->data().query.block_size == 0) {
      length = mask->data().query.edges.back();
    }
  }
  for (const auto& mask : masks) {
    if (!length && mask) {
      length = std::min(mask->data().query.edges.back(), mask->data().key.edges.back());
    }
  }
  if (!length) {
    fail("tokens is not given, and no mask fixes it; expected the length of the sequence");
  }
  if (*length < 0 || *length > kMaxTokens) {
    fail("tokens is {}; expected 0 to {}", *length, kMaxTokens);
  }
  for (std::size_t index = 0; index < masks.size(); ++index) {
    try {
      if (masks[index]) {
        masks[index]->data().check_fits(*length);
      }
    } catch (const ArgumentError& error) {
      fail("masks[{}]: {}", index, error.what());
    }
  }
  return *length;
}

std::int32_t token_at(const BlockMask& mask, std::int64_t place) {
  return mask.token_order().empty() ? static_cast<std::int32_t>(place) : mask.token_order()[place];
}

/// The masks that have each distinct token order.
std::vector<std::vector<const BlockMask*>> group_by_order(Masks masks) {
  std::vector<std::vector<const BlockMask*>> families;
  for (const auto& mask : masks) {
    if (!mask) {
      continue;
    }
    const auto family = std::ranges::find_if(families, [&](const auto& members) {
      return members[0]->data().token_order == mask->data().token_order ||
             std::ranges::equal(members[0]->token_order(), mask->token_order());
    });
    (family == families.end() ? families.emplace_back() : *family).push_back(&*mask);
  }
  return families;
}

void add_entries(std::span<const BlockMask* const> family, int order,
                 std::vector<MaskSet::Entry>& entries) {
  std::map<std::uint64_t, std::size_t> known;
  for (const BlockMask* mask : family) {
    const MaskData& data = mask->data();
    std::vector<double> planes(data.patterns.size());
    for (const std::int32_t index : data.pattern_of) {
      ++planes[index];
    }
    for (std::size_t index = 0; index < planes.size(); ++index) {
      const auto [entry, added] = known.emplace(data.patterns[index].hash(), entries.size());
      if (added) {
        entries.push_back({&data.patterns[index], order, 0});
      }
      entries[entry->second].weight += planes[index] / static_cast<double>(data.pattern_of.size());
    }
  }
}

std::vector<double> work_by_position(const MaskSet& set) {
  std::vector<double> work(set.tokens);
  for (const MaskSet::Entry& entry : set.entries) {
    for (const TokenRange band : entry.pattern->bands()) {
      const TokenSet first(TokenRange{band.begin, band.begin + 1});
      const auto keys = static_cast<double>(entry.pattern->pairs_of(first, set.tokens));
      for (std::int64_t place = band.begin; place < std::min(band.end, set.tokens); ++place) {
        work[set.positions[entry.order][place]] += entry.weight * keys;
      }
    }
  }
  return work;
}

}  // namespace

MaskSet::MaskSet(Masks masks, std::optional<std::int64_t> length)
    : tokens(sequence_length(masks, length)) {
  const auto families = group_by_order(masks);
  if (families.empty()) {
    return;
  }
  leader = *std::ranges::max_element(families, {}, std::ranges::size)->front();
  std::vector<std::int32_t> position_of(tokens);
  for (std::int32_t position = 0; position < tokens; ++position) {
    position_of[token(position)] = position;
  }
  double count = 0;
  for (const auto& family : families) {
    add_entries(family, static_cast<int>(positions.size()), entries);
    count += static_cast<double>(family.size());
    std::vector<std::int32_t>& mapped = positions.emplace_back(tokens);
    for (std::int64_t place = 0; place < tokens; ++place) {
      mapped[place] = position_of[token_at(*family[0], place)];
    }
  }
  for (Entry& entry : entries) {
    entry.weight /= count;
    if (auto islands = find_islands(*entry.pattern, tokens); std::ssize(islands) <= kMostIslands) {
      entry.islands = std::move(islands);
    }
  }
  std::ranges::stable_sort(entries, std::greater{}, &Entry::weight);
  work = work_by_position(*this);
}

std::int32_t MaskSet::token(std::int64_t position) const { return token_at(*leader, position); }

std::vector<TokenSet> MaskSet::split(int order, std::span<const std::int32_t> part_at,
                                     int parts) const {
  std::vector<TokenSet> sets(parts);
  for (std::int64_t place = 0; place < tokens; ++place) {
    sets[part_at[positions[order][place]]].append({place, place + 1});
  }
  return sets;
}

}  // namespace seqweave::placement
