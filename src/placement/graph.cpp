#include "placement/graph.hpp"

#include <map>
#include <numeric>

#include "base/arithmetic.hpp"

namespace seqweave::placement {
namespace {

constexpr std::int64_t kMostUnits = 8192;
constexpr std::size_t kMostPatterns = 64;
/// No pattern is added to a graph whose links and counters, one for each net and rank, pass this.
constexpr std::int64_t kEnoughEntries = 3'000'000;

std::vector<Graph::Unit> make_units(const MaskSet& set, std::int64_t most_tokens) {
  std::vector<std::int64_t> edges;
  for (const std::int64_t block_end : set.leader->data().query.edges) {
    const std::int64_t end = std::min(block_end, set.tokens);
    while (!edges.empty() && edges.back() + most_tokens < end) {
      edges.push_back(edges.back() + most_tokens);
    }
    edges.push_back(end);
  }
  const std::int64_t pieces = std::ssize(edges) - 1;
  const std::int64_t step = ceil_div(pieces, kMostUnits);
  const double total = std::max(std::accumulate(set.work.begin(), set.work.end(), 0.0), 1.0);
  std::vector<Graph::Unit> units;
  for (std::int64_t piece = 0; piece < pieces; piece += step) {
    const auto first = set.work.begin() + edges[piece];
    const auto last = set.work.begin() + edges[std::min(piece + step, pieces)];
    const double share = std::accumulate(first, last, 0.0) / total;
    units.push_back({last - first, static_cast<std::int64_t>(share * Graph::kTotalWork)});
  }
  return units;
}

/// Returns whether the set is new to the list, which has each set's tokens together.
bool add_token(std::vector<Graph::Holding>& holdings, std::int32_t set) {
  const bool is_new = holdings.empty() || holdings.back().set != set;
  if (is_new) {
    holdings.push_back({set, 0});
  }
  ++holdings.back().tokens;
  return is_new;
}

void add_islands(const MaskSet& set, const MaskSet::Entry& entry,
                 std::span<const std::int32_t> unit_at, Graph& graph) {
  for (const TokenSet& island : entry.islands) {
    for (const TokenRange range : island.ranges()) {
      for (std::int64_t place = range.begin; place < range.end; ++place) {
        add_token(graph.units[unit_at[set.positions[entry.order][place]]].islands,
                  static_cast<std::int32_t>(graph.island_patterns.size()));
      }
    }
    graph.island_patterns.push_back(static_cast<std::int32_t>(graph.weights.size()));
  }
}

void add_pattern(const MaskSet& set, const MaskSet::Entry& entry,
                 std::span<const std::int32_t> unit_at, Graph& graph) {
  // A segment is a run of keys inside which no unit's wants begin or end.
  std::vector<TokenSet> wanted = set.split(entry.order, unit_at, graph.size());
  std::vector<std::int32_t> segment_at(set.tokens + 1);
  for (TokenSet& keys : wanted) {
    keys = entry.pattern->keys_of(keys).intersected(TokenSet(TokenRange{0, set.tokens}));
    for (const TokenRange range : keys.ranges()) {
      segment_at[range.begin] = 1;
      segment_at[range.end] = 1;
    }
  }
  std::partial_sum(segment_at.begin(), segment_at.end(), segment_at.begin());
  std::vector<std::vector<std::int32_t>> readers(segment_at.back() + 1);
  for (std::int32_t unit = 0; unit < graph.size(); ++unit) {
    for (const TokenRange range : wanted[unit].ranges()) {
      for (auto segment = segment_at[range.begin]; segment < segment_at[range.end]; ++segment) {
        readers[segment].push_back(unit);
      }
    }
  }

  std::map<std::vector<std::int32_t>, std::int32_t> known;
  std::vector<std::int32_t> net_of;
  for (std::vector<std::int32_t>& units : readers) {
    const auto [net, added] = known.emplace(std::move(units), graph.nets.size());
    net_of.push_back(net->second);
    if (added) {
      graph.nets.push_back({static_cast<std::int32_t>(graph.weights.size()), 0, net->first});
      graph.links += std::ssize(net->first);
      for (const std::int32_t unit : net->first) {
        graph.units[unit].reads.push_back(net->second);
      }
    }
  }
  for (std::int64_t place = 0; place < set.tokens; ++place) {
    const std::int32_t net = net_of[segment_at[place]];
    auto& holds = graph.units[unit_at[set.positions[entry.order][place]]].holds;
    graph.links += add_token(holds, net) ? 1 : 0;
    ++graph.nets[net].tokens;
  }
  add_islands(set, entry, unit_at, graph);
  graph.weights.push_back(entry.weight);
}

}  // namespace

Graph::Graph(const MaskSet& set, std::int64_t most_unit_tokens, int ranks)
    : tokens(set.tokens), units(make_units(set, most_unit_tokens)) {
  std::vector<std::int32_t> numbers(units.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  const std::vector<std::int32_t> unit_at = by_position(numbers);
  for (const MaskSet::Entry& entry : set.entries) {
    if (weights.size() == kMostPatterns || links + std::ssize(nets) * ranks > kEnoughEntries) {
      break;
    }
    add_pattern(set, entry, unit_at, *this);
  }
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (double& weight : weights) {
    weight /= total;
  }
}

int Graph::neighbour(int unit, Random& random) const {
  const auto& reads = units[unit].reads;
  const auto& readers = nets[reads[random.below(std::ssize(reads))]].readers;
  return readers[random.below(std::ssize(readers))];
}

std::vector<std::int32_t> Graph::by_position(std::span<const std::int32_t> by_unit) const {
  std::vector<std::int32_t> values;
  for (int unit = 0; unit < size(); ++unit) {
    values.insert(values.end(), units[unit].tokens, by_unit[unit]);
  }
  return values;
}

}  // namespace seqweave::placement
