#pragma once

#include <vector>

#include "problem/mask_data.hpp"

namespace seqweave {

/// A plane is cut into no more than this many: each costs the host copies of its own, and a partial
/// result for the text.
constexpr int kMostIslands = 32;

/// What an island's rows count for against a whole plane's: islands are harder to balance.
constexpr double kIslandMarkup = 10.0 / 9;

/// Cuts a sequence into the smallest sets of tokens that attend only to each other, such as the
/// frames of a spatial head. They are ordered by their first tokens. There are none if one would
/// have over three quarters of the sequence.
std::vector<TokenSet> find_islands(const Pattern& pattern, std::int64_t tokens);

}  // namespace seqweave
