#include "planner/parcels.hpp"

#include <iterator>
#include <map>

namespace seqweave::planner {

std::vector<Parcel> make_parcels(const Fabric& fabric, const Shelves& shelves,
                                 const std::vector<const Piece*>& wanted) {
  // Each run over a network is a message, so those workers share a parcel only if they want all.
  std::map<std::pair<int, plan::Space>, std::vector<Parcel>> by_tensor;
  for (const bool whole : {false, true}) {
    for (const Piece* piece : wanted) {
      if (is_network(fabric.route(piece->owner, piece->worker)) != whole) {
        continue;
      }
      const TokenSet& tokens = piece->layout->tokens();
      std::vector<Parcel>& parcels = by_tensor[{piece->patch, piece->tensor}];
      const auto found =
          whole ? std::ranges::find(parcels, tokens, &Parcel::tokens) : parcels.begin();
      Parcel& parcel = found == parcels.end() ? parcels.emplace_back() : *found;
      parcel.tokens = shelves.may_serve(*piece) ? parcel.tokens.united(shelves.missing(*piece))
                                                : parcel.tokens.united(tokens);
      parcel.pieces.push_back(piece);
    }
  }
  std::vector<Parcel> all;
  for (auto& [unused, parcels] : by_tensor) {
    std::ranges::move(parcels, std::back_inserter(all));
  }
  return all;
}

std::int64_t count_rows(const std::vector<Parcel>& parcels) {
  std::int64_t rows = 0;
  for (const Parcel& parcel : parcels) {
    rows += parcel.tokens.size();
  }
  return rows;
}

bool can_upload_in_place(const Draft& draft, int owner, const std::vector<Parcel>& parcels) {
  // Strided copies of such rows keep a PCIe link full, but each costs the link and the host a few
  // microseconds, in which a kernel packs some megabytes.
  constexpr std::int64_t kLeastRowBytes = 128;
  constexpr std::int64_t kLeastRunBytes = 2 << 20;
  // Parcels of one run are mostly whole planes. Packing those would take the room in which later
  // inputs set out early.
  constexpr std::int64_t kLeastUncutBytes = 1 << 20;
  const auto is_staged = [&](const Piece* piece) {
    return draft.fabric.route(owner, piece->worker) == Route::Staged;
  };
  if (draft.fabric.has_routers || !draft.problem.shard(owner).in_place ||
      draft.builder.bytes(1) < kLeastRowBytes) {
    return false;
  }
  std::int64_t runs = 0;
  for (const Parcel& parcel : parcels) {
    if (!std::ranges::all_of(parcel.pieces, is_staged)) {
      return false;
    }
    std::int64_t next_row = -1;
    draft.residency.shard(owner).for_each_run(parcel.tokens.ranges(), [&](auto run, auto row) {
      runs += row == next_row ? 0 : 1;
      next_row = row + run.size();
    });
  }
  const std::int64_t least_bytes = runs > std::ssize(parcels) ? kLeastRunBytes : kLeastUncutBytes;
  return draft.builder.bytes(count_rows(parcels)) >= runs * least_bytes;
}

}  // namespace seqweave::planner
