#include "placement/growth.hpp"

#include <numeric>

namespace seqweave::placement {
namespace {

using Units = std::span<std::int32_t>;

/// Sorts `units` into the order in which a part that begins with `seed` takes them.
void grow(const Graph& graph, std::span<const std::int64_t> emphasis, std::int32_t seed,
          Units units) {
  const auto worth = [&](std::int32_t net) {
    return graph.nets[net].tokens * emphasis[graph.nets[net].pattern];
  };
  std::vector<std::int64_t> unwanted(graph.size());
  for (const std::int32_t unit : units) {
    for (const std::int32_t net : graph.units[unit].reads) {
      unwanted[unit] += worth(net);
    }
  }
  std::vector<bool> wanted(graph.nets.size());
  std::iter_swap(units.begin(), std::ranges::find(units, seed));
  for (auto taken = units.begin(); taken + 1 != units.end(); ++taken) {
    for (const std::int32_t net : graph.units[*taken].reads) {
      if (!wanted[net]) {
        wanted[net] = true;
        const std::int64_t saved = worth(net);
        for (const std::int32_t reader : graph.nets[net].readers) {
          unwanted[reader] -= saved;
        }
      }
    }
    // Among equals, the nearest in the sequence, and of two such the earlier.
    const auto priority = [&](std::int32_t unit) {
      return std::pair(unwanted[unit], 2 * std::abs(unit - *taken) + (unit > *taken ? 1 : 0));
    };
    std::iter_swap(taken + 1, std::ranges::min_element(taken + 1, units.end(), {}, priority));
  }
}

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

/// Shares some units out to `ranks`. Calls `arrange` on each set of them before it is cut in two.
template <class Arrange>
void halve(const Graph& graph, Units units, std::span<const int> ranks, const Arrange& arrange,
           Owners& owners) {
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
}

void arrange_by_growth(const Graph& graph, bool vary, Random& random, Units units) {
  std::vector<std::int64_t> emphasis;
  for (const double weight : graph.weights) {
    const std::int64_t factor = vary ? std::int64_t{1} << (2 * random.below(5)) : 1;
    emphasis.push_back(factor * (1 + static_cast<std::int64_t>(1024 * weight)));
  }
  // What a part takes last lies at a far end, and a part that begins there has only one border.
  const bool from_an_end = !vary || random.below(4) != 0;
  std::int32_t seed = vary ? units[random.below(std::ssize(units))] : units.front();
  if (from_an_end) {
    grow(graph, emphasis, seed, units);
    seed = units.back();
  }
  grow(graph, emphasis, seed, units);
}

std::vector<std::int32_t> numbers_below(int count) {
  std::vector<std::int32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

}  // namespace

Owners cut_in_order(const Graph& graph, int ranks) {
  std::vector<std::int32_t> units = numbers_below(graph.size());
  Owners owners(graph.size());
  halve(graph, units, numbers_below(ranks), [](Units) {}, owners);
  return owners;
}

Owners grow_parts(const Graph& graph, int ranks, bool vary, Random& random) {
  return regrow_parts(graph, Owners(graph.size()), numbers_below(ranks), vary, random);
}

Owners regrow_parts(const Graph& graph, Owners owners, std::span<const int> ranks, bool vary,
                    Random& random) {
  std::vector<std::int32_t> units = numbers_below(graph.size());
  std::erase_if(
      units, [&](std::int32_t unit) { return !std::ranges::binary_search(ranks, owners[unit]); });
  halve(
      graph, units, ranks, [&](Units part) { arrange_by_growth(graph, vary, random, part); },
      owners);
  return owners;
}

}  // namespace seqweave::placement
