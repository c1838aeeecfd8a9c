#include "placement/halving.hpp"

#include <numeric>

namespace seqweave::placement {
namespace {

/// How many of the first units come nearest to `parts` in `whole` of all their bulk.
std::size_t prefix(const Graph& graph, Units units, int parts, int whole) {
  std::int64_t total = 0;
  for (const std::int32_t unit : units) {
    total += graph.bulk(unit);
  }
  std::size_t count = 0;
  for (std::int64_t taken = 0; count < units.size(); ++count) {
    const std::int64_t bulk = graph.bulk(units[count]);
    if ((2 * taken + bulk) * whole > 2 * total * parts) {
      break;
    }
    taken += bulk;
  }
  return count;
}

std::vector<std::int32_t> numbers_below(int count) {
  std::vector<std::int32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

}  // namespace

Owners halve(const Graph& graph, int ranks, const Arrange& arrange) {
  return halve_again(graph, Owners(graph.size()), numbers_below(ranks), arrange);
}

Owners halve_again(const Graph& graph, Owners owners, std::span<const int> ranks,
                   const Arrange& arrange) {
  std::vector<std::int32_t> units = numbers_below(graph.size());
  std::erase_if(
      units, [&](std::int32_t unit) { return !std::ranges::binary_search(ranks, owners[unit]); });
  std::vector<std::pair<Units, std::span<const int>>> pending = {{units, ranks}};
  while (!pending.empty()) {
    const auto [part, takers] = pending.back();
    pending.pop_back();
    if (takers.size() == 1 || part.empty()) {
      for (const std::int32_t unit : part) {
        owners[unit] = takers.front();
      }
      continue;
    }
    arrange(part);
    const auto whole = static_cast<int>(takers.size());
    const std::size_t count = prefix(graph, part, whole / 2, whole);
    pending.emplace_back(part.first(count), takers.first(whole / 2));
    pending.emplace_back(part.subspan(count), takers.subspan(whole / 2));
  }
  return owners;
}

Owners cut_in_order(const Graph& graph, int ranks) {
  return halve(graph, ranks, [](Units) {});
}

}  // namespace seqweave::placement
