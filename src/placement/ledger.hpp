#pragma once

#include "placement/graph.hpp"
#include "placement/tariff.hpp"

namespace seqweave::placement {

/// The objective of a placement, kept up to date as units move. A move costs about as much as the
/// unit has links. The graph and the tariff must outlive it.
class Ledger {
 public:
  Ledger(const Graph& graph, const Tariff& tariff, Owners owners);

  void move(int unit, int rank);

  const Owners& owners() const { return owners_; }
  double objective() const;

 private:
  /// Adds a unit to its owner if `sign` is 1, or takes it away if -1.
  void book(int unit, int sign);
  /// A rank begins or ceases to want a net.
  void book_want(int net, int rank, int sign);

  const Graph& graph_;
  const Tariff& tariff_;
  std::int64_t groups_;
  Owners owners_;
  std::int64_t runs_ = 1;
  std::vector<std::int32_t> readers_;                        ///< Units, by net * ranks + rank.
  std::vector<std::int32_t> held_;                           ///< Tokens, by net * ranks + rank.
  std::vector<std::int16_t> wanters_;                        ///< Ranks, by net * groups + group.
  std::vector<std::int64_t> key_charges_;                    ///< By pattern * meshes + mesh.
  std::vector<std::int64_t> query_charges_;                  ///< By mesh.
  std::vector<std::int64_t> island_tokens_;                  ///< By island * ranks + rank.
  std::vector<std::optional<std::int64_t>> island_charges_;  ///< By pattern.
  mutable std::vector<std::int64_t> scratch_;
};

}  // namespace seqweave::placement
