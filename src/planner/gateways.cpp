#include "planner/gateways.hpp"

namespace seqweave::planner {

void Gateways::choose(int node, std::vector<std::span<Piece* const>> queues) {
  const auto front_of = [](auto queue) { return std::pair(queue[0]->patch, queue[0]->tensor); };
  std::vector<int> owners;
  // One patch and tensor at a time, which is how the pieces are ordered.
  while (std::erase_if(queues, [](auto queue) { return queue.empty(); }), queues.size() > 1) {
    const auto current = front_of(std::ranges::min(queues, {}, front_of));
    for (auto& queue : queues) {
      for (; !queue.empty() && front_of(queue) == current; queue = queue.subspan(1)) {
        Piece* const piece = queue.front();
        if (piece->owner == kText || piece->source != nullptr || nodes_.of(piece->owner) == node) {
          continue;
        }
        if (wanted_[piece->owner].empty()) {
          owners.push_back(piece->owner);
        }
        wanted_[piece->owner].push_back(piece);
      }
    }
    for (const int owner : owners) {
      choose_among(wanted_[owner]);
      wanted_[owner].clear();
    }
    owners.clear();
  }
}

void Gateways::choose_among(std::vector<Piece*>& pieces) const {
  // Of those that want most, each owner takes another, which spreads the load over the node.
  std::ranges::rotate(pieces, pieces.begin() + nodes_.index(pieces[0]->owner) % std::ssize(pieces));
  Piece* const gateway =
      std::ranges::max(pieces, {}, [](const Piece* piece) { return piece->layout->rows(); });
  for (Piece* piece : pieces) {
    if (piece != gateway) {
      widen_(*gateway, *piece->layout);
      piece->source = gateway;
    }
  }
}

}  // namespace seqweave::planner
