#pragma once

#include <functional>
#include <span>
#include <vector>

#include "planner/residency.hpp"

namespace seqweave::planner {

/// Where several workers of a node want rows of one owner elsewhere, one of them receives all those
/// rows and passes them on.
class Gateways {
 public:
  /// Gives a piece the tokens of a layout too.
  using Widen = std::function<void(Piece&, const TokenLayout&)>;

  Gateways(const Nodes& nodes, Widen widen)
      : nodes_(nodes), widen_(std::move(widen)), wanted_(nodes.order().size()) {}

  /// Sets the pieces' sources. `queues` has what arrives at the node's workers in one step.
  void choose(int node, std::vector<std::span<Piece* const>> queues);

 private:
  void choose_among(std::vector<Piece*>& pieces) const;

  const Nodes& nodes_;
  Widen widen_;
  std::vector<std::vector<Piece*>> wanted_;  ///< By owner, for the patch and tensor in hand.
};

}  // namespace seqweave::planner
