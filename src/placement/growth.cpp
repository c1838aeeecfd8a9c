#include "placement/growth.hpp"

#include "placement/halving.hpp"

namespace seqweave::placement {
namespace {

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

}  // namespace

Owners grow_parts(const Graph& graph, int ranks, bool vary, Random& random) {
  return halve(graph, ranks, [&](Units part) { arrange_by_growth(graph, vary, random, part); });
}

Owners regrow_parts(const Graph& graph, Owners owners, std::span<const int> ranks, bool vary,
                    Random& random) {
  return halve_again(graph, std::move(owners), ranks,
                     [&](Units part) { arrange_by_growth(graph, vary, random, part); });
}

}  // namespace seqweave::placement
