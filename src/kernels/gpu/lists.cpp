#include "kernels/gpu/lists.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace seqweave::kernels::gpu {
namespace {

/// The tiles of the next batch: whole waves, so that equal tiles leave no block idle at its end.
int count_fitting(std::span<const Entries> candidates, std::int64_t capacity, int wave,
                  int block_tiles) {
  int count = 0;
  for (std::int64_t used = 0; count < std::ssize(candidates); ++count) {
    used += candidates[count].size();
    if (used <= capacity) {
      continue;
    }
    if (count < block_tiles) {
      fail("a block of queries has {} runs of keys to choose from; expected at most {}",
           std::ranges::max(candidates.first(count + 1), {}, &Entries::size).size(),
           capacity / block_tiles);
    }
    return count - count % (count < wave ? block_tiles : wave);
  }
  return count;
}

/// Parts keep their places, for which they were cut. Tiles that all start at once need no order.
void add_cohorts(std::span<const Tile> tiles, Entries batch, int wave, int block_tiles,
                 std::vector<Entries>& cohorts) {
  for (int begin = batch.begin; begin < batch.end;) {
    const QueryRun& first = tiles[begin].queries;
    const auto belongs = [&](const Tile& tile) {
      return tile.part.count == 1 && tile.queries.batch == first.batch &&
             tile.queries.head == first.head;
    };
    const auto rest = tiles.subspan(begin, std::min(batch.end - begin, kMostCohortTiles));
    const auto alike = static_cast<int>(std::ranges::find_if_not(rest, belongs) - rest.begin());
    const int count = alike - alike % block_tiles;
    if (count > wave) {
      cohorts.push_back({begin, begin + count});
    }
    begin += std::max(count, block_tiles);
  }
}

}  // namespace

Lists lay_out_lists(std::span<Tile> tiles, std::int64_t capacity, int wave, int block_tiles) {
  Lists lists;
  for (const Tile& tile : tiles) {
    lists.candidates.push_back({tile.queries.keys_begin, tile.queries.keys_end});
  }
  for (int begin = 0; begin < std::ssize(tiles);) {
    const int end = begin + count_fitting(std::span(lists.candidates).subspan(begin), capacity,
                                          wave, block_tiles);
    std::int32_t used = 0;
    for (int index = begin; index < end; ++index) {
      tiles[index].queries.keys_begin = used;
      used += lists.candidates[index].size();
    }
    const auto first_cohort = static_cast<int>(lists.cohorts.size());
    add_cohorts(tiles, {begin, end}, wave, block_tiles, lists.cohorts);
    lists.batches.push_back({{begin, end}, {first_cohort, static_cast<int>(lists.cohorts.size())}});
    begin = end;
  }
  return lists;
}

}  // namespace seqweave::kernels::gpu
