#pragma once

#include <vector>

#include "planner/shelves.hpp"

namespace seqweave::planner {

/// Rows of one patch and tensor that leave their owner once, for one or more workers.
struct Parcel {
  TokenSet tokens;
  std::vector<const Piece*> pieces;
};

/// By patch and tensor, without what the pieces can get from shelves. They have one owner.
std::vector<Parcel> make_parcels(const Fabric& fabric, const Shelves& shelves,
                                 const std::vector<const Piece*>& wanted);

std::int64_t count_rows(const std::vector<Parcel>& parcels);

/// Whether a copy engine should take the rows from the caller's tensors to the host. That needs no
/// kernel and no outbox, so it need not wait for the compute lane.
bool can_upload_in_place(const Draft& draft, int owner, const std::vector<Parcel>& parcels);

}  // namespace seqweave::planner
