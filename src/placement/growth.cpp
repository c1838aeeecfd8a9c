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

/// How many of the first units come nearest to `parts` in `whole` of all their tokens.
std::size_t prefix(const Graph& graph, Units units, int parts, int whole) {
  std::int64_t total = 0;
  for (const std::int32_t unit : units) {
    total += graph.units[unit].tokens;
  }
  std::size_t count = 0;
  for (std::int64_t taken = 0; count < units.size(); ++count) {
    const std::int64_t tokens = graph.units[units[count]].tokens;
    if ((2 * taken + tokens) * whole > 2 * total * parts) {
      break;
    }
    taken += tokens;
  }
  return count;
}

/// Calls `arrange` on each set of units before it is cut in two.
template <class Arrange>
Owners halve(const Graph& graph, int ranks, const Arrange& arrange) {
  struct Part {
    Units units;
    int first_rank;
    int ranks;
  };
  std::vector<std::int32_t> all(graph.size());
  std::iota(all.begin(), all.end(), 0);
  Owners owners(graph.size());
  std::vector<Part> pending = {{all, 0, ranks}};
  while (!pending.empty()) {
    const Part part = pending.back();
    pending.pop_back();
    if (part.ranks == 1 || part.units.empty()) {
      for (const std::int32_t unit : part.units) {
        owners[unit] = part.first_rank;
      }
      continue;
    }
    arrange(part.units);
    const int low = part.ranks / 2;
    const std::size_t count = prefix(graph, part.units, low, part.ranks);
    pending.push_back({part.units.first(count), part.first_rank, low});
    pending.push_back({part.units.subspan(count), part.first_rank + low, part.ranks - low});
  }
  return owners;
}

}  // namespace

Owners cut_in_order(const Graph& graph, int ranks) {
  return halve(graph, ranks, [](Units) {});
}

Owners grow_parts(const Graph& graph, int ranks, bool vary, Random& random) {
  return halve(graph, ranks, [&](Units units) {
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
  });
}

}  // namespace seqweave::placement
