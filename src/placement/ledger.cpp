#include "placement/ledger.hpp"

#include <numeric>

namespace seqweave::placement {

Ledger::Ledger(const Graph& graph, const Tariff& tariff, Owners owners)
    : graph_(graph),
      tariff_(tariff),
      groups_(std::ssize(tariff.groups())),
      owners_(std::move(owners)),
      readers_(graph.nets.size() * tariff.ranks()),
      held_(readers_.size()),
      wanters_(graph.nets.size() * groups_),
      key_charges_(graph.weights.size() * tariff.meshes()),
      query_charges_(tariff.meshes()),
      island_tokens_(graph.island_patterns.size() * tariff.ranks()),
      island_charges_(graph.weights.size()),
      scratch_(tariff.meshes()) {
  for (int unit = 0; unit < graph.size(); ++unit) {
    book(unit, 1);
    runs_ += unit > 0 && owners_[unit] != owners_[unit - 1] ? 1 : 0;
  }
}

void Ledger::move(int unit, int rank) {
  for (const int neighbour : {unit - 1, unit + 1}) {
    if (neighbour >= 0 && neighbour < graph_.size()) {
      runs_ += owners_[neighbour] == owners_[unit] ? 1 : 0;
      runs_ -= owners_[neighbour] == rank ? 1 : 0;
    }
  }
  book(unit, -1);
  owners_[unit] = rank;
  book(unit, 1);
}

double Ledger::objective() const {
  Traffic traffic;
  auto key_charge = key_charges_.begin();
  auto island_charge = island_charges_.begin();
  for (const double weight : graph_.weights) {
    for (int mesh = 0; mesh < tariff_.meshes(); ++mesh) {
      scratch_[mesh] = query_charges_[mesh] + *key_charge++;
    }
    tariff_.add(scratch_, *island_charge++, weight / static_cast<double>(graph_.tokens), traffic);
  }
  return traffic.objective(runs_, 1.0 / graph_.size());
}

void Ledger::book(int unit, int sign) {
  const Graph::Unit& moved = graph_.units[unit];
  const int rank = owners_[unit];
  const std::int64_t ranks = tariff_.ranks();
  const auto groups = tariff_.groups();
  for (int mesh = 0; mesh < tariff_.meshes(); ++mesh) {
    query_charges_[mesh] += sign * moved.tokens * groups[tariff_.group_of(mesh, rank)].prices[rank];
  }
  for (const auto [net, tokens] : moved.holds) {
    held_[net * ranks + rank] += sign * tokens;
    std::int64_t* charges = &key_charges_[graph_.nets[net].pattern * tariff_.meshes()];
    const std::int16_t* wanters = &wanters_[net * groups_];
    for (const Tariff::Group& group : groups) {
      charges[group.mesh] += (*wanters++ > 0 ? sign * tokens : 0) * group.prices[rank];
    }
  }
  for (const auto [island, tokens] : moved.islands) {
    const std::span held(&island_tokens_[island * ranks], ranks);
    std::optional<std::int64_t>& charge = island_charges_[graph_.island_patterns[island]];
    const std::int64_t others = charge.value_or(0) - tariff_.island_charge(held);
    held[rank] += sign * tokens;
    charge = others + tariff_.island_charge(held);
  }
  const int turning_point = sign > 0 ? 1 : 0;
  std::int32_t* readers = &readers_[rank];
  for (const std::int32_t net : moved.reads) {
    readers[net * ranks] += sign;
    if (readers[net * ranks] == turning_point) {
      book_want(net, rank, sign);
    }
  }
}

void Ledger::book_want(int net, int rank, int sign) {
  const int turning_point = sign > 0 ? 1 : 0;
  const auto held = held_.begin() + std::int64_t{net} * tariff_.ranks();
  for (int mesh = 0; mesh < tariff_.meshes(); ++mesh) {
    const int group = tariff_.group_of(mesh, rank);
    std::int16_t& wanters = wanters_[net * groups_ + group];
    wanters = static_cast<std::int16_t>(wanters + sign);
    if (wanters == turning_point) {
      const auto& prices = tariff_.groups()[group].prices;
      key_charges_[graph_.nets[net].pattern * tariff_.meshes() + mesh] +=
          sign * std::inner_product(prices.begin(), prices.end(), held, std::int64_t{0});
    }
  }
}

}  // namespace seqweave::placement
