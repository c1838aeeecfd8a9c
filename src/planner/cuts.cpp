#include "planner/cuts.hpp"

#include "problem/islands.hpp"

namespace seqweave::planner {
namespace {

/// Equal groups of every size that there is, and the nodes, which need not be equal.
std::vector<std::vector<Ranks>> groupings(const Nodes& nodes) {
  const int ranks = static_cast<int>(nodes.order().size());
  std::vector<std::vector<Ranks>> found;
  for (int size = 1; size <= ranks; ++size) {
    if (ranks % size == 0) {
      std::ranges::for_each(found.emplace_back(nodes.cut(size)), std::ranges::sort);
    }
  }
  std::vector<Ranks>& whole = found.emplace_back();
  for (int node = 0; node < nodes.count(); ++node) {
    whole.push_back(nodes.members(node));
  }
  return found;
}

std::int64_t price_at_home(const Problem& problem, const Nodes& nodes, const Patches& islands) {
  Traffic traffic(problem, nodes, islands);
  std::int64_t price = 0;
  for (int patch = 0; patch < std::ssize(islands); ++patch) {
    price += traffic.price(patch, std::vector(problem.ranks(), islands[patch].island->home()));
  }
  return price;
}

}  // namespace

Meshes cheapest_meshes(const Problem& problem, const Nodes& nodes, Traffic& traffic) {
  const std::vector<std::vector<Ranks>> candidates = groupings(nodes);
  Meshes meshes;
  for (const Patch& whole : traffic.patches()) {
    if (meshes.contains(whole.kind)) {
      continue;
    }
    std::vector<std::int64_t> prices;
    for (const std::vector<Ranks>& groups : candidates) {
      std::vector<int> workers(problem.ranks());
      for (const Ranks& group : groups) {
        std::ranges::for_each(group, [&](int owner) { workers[owner] = group.front(); });
      }
      prices.push_back(traffic.price(whole.plane, workers));
    }
    const auto least = std::ranges::min_element(prices);
    meshes[whole.kind] = {candidates[least - prices.begin()], *least};
  }
  return meshes;
}

Patches cut_planes(const Problem& problem, const Nodes& nodes, const Meshes& meshes) {
  std::map<int, Patches> cuts;  // By pattern.
  int kinds = meshes.rbegin()->first + 1;
  Patches patches;
  for (const Patch& whole : whole_planes(problem)) {
    const auto [entry, added] = cuts.try_emplace(whole.kind);
    Patches& cut = entry->second;
    if (added) {
      for (auto& island : islands_of(problem, whole.plane)) {
        cut.push_back({whole.plane, kinds++, std::move(island)});
      }
      if (cut.empty() || kIslandMarkup * static_cast<double>(price_at_home(problem, nodes, cut)) >=
                             static_cast<double>(meshes.at(whole.kind).price)) {
        cut = {whole};
      }
    }
    for (const Patch& patch : cut) {
      patches.push_back({whole.plane, patch.kind, patch.island});
    }
  }
  return patches;
}

}  // namespace seqweave::planner
