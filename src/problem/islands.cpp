#include "problem/islands.hpp"

#include <numeric>

namespace seqweave {
namespace {

/// Disjoint sets of bands. The first band of a set is its root.
class Forest {
 public:
  explicit Forest(std::span<const TokenRange> bands) : parents_(bands.size()) {
    std::iota(parents_.begin(), parents_.end(), 0);
    for (const TokenRange band : bands) {
      tokens_.push_back(band.size());
      most_tokens_ = std::max(most_tokens_, band.size());
    }
  }

  std::ptrdiff_t root(std::ptrdiff_t band) {
    while (parents_[band] != band) {
      band = parents_[band] = parents_[parents_[band]];
    }
    return band;
  }

  void join(std::ptrdiff_t one, std::ptrdiff_t other) {
    const auto [first, second] = std::minmax({root(one), root(other)});
    if (first != second) {
      parents_[second] = first;
      tokens_[first] += tokens_[second];
      most_tokens_ = std::max(most_tokens_, tokens_[first]);
    }
  }

  /// Of any set.
  std::int64_t most_tokens() const { return most_tokens_; }

 private:
  std::vector<std::ptrdiff_t> parents_;
  std::vector<std::int64_t> tokens_;  ///< By root.
  std::int64_t most_tokens_ = 0;
};

}  // namespace

std::vector<TokenSet> find_islands(const Pattern& pattern, std::int64_t tokens) {
  std::vector<TokenRange> bands;
  const TokenSet all(TokenRange{0, tokens});
  for_each_overlap(all.ranges(), pattern.bands(),
                   [&](TokenRange band, auto) { bands.push_back(band); });
  Forest forest(bands);
  std::vector<std::ptrdiff_t> first_readers(bands.size(), -1);  // By set of keys.
  for (std::ptrdiff_t band = 0; band < std::ssize(bands); ++band) {
    std::ptrdiff_t& first_reader = first_readers[pattern.key_set(band)];
    if (first_reader >= 0) {
      forest.join(first_reader, band);
    } else if (!pattern.keys(band).empty()) {
      first_reader = band;
      for_each_overlap(pattern.keys(band).ranges(), std::span(std::as_const(bands)),
                       [&](TokenRange, std::ptrdiff_t holder) { forest.join(band, holder); });
    }
    // A scattered mask has millions of runs, and is seen to be in one piece after a few rows.
    if (4 * forest.most_tokens() > 3 * tokens) {
      return {};
    }
  }
  std::vector<TokenSet> islands(bands.size());
  for (std::ptrdiff_t band = 0; band < std::ssize(bands); ++band) {
    islands[forest.root(band)].append(bands[band]);
  }
  std::erase_if(islands, [](const TokenSet& island) { return island.empty(); });
  return islands;
}

}  // namespace seqweave
