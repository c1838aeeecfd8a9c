#pragma once

#include <map>
#include <span>
#include <tuple>
#include <vector>

#include "planner/draft.hpp"
#include "planner/routing.hpp"

namespace seqweave::planner {

/// Keys and values that stay in their owner's staging memory because a later step wants them too.
/// Its workers download them from there, so that they go up only once.
class Shelves {
 public:
  /// Rows on their owner's device, in its tensor or in an outbox.
  struct Source {
    const TokenLayout& layout;
    plan::Address rows;
  };

  explicit Shelves(const Draft& draft);

  /// Whether an earlier wave has shelved rows of that tensor and patch within the worker's reach.
  bool may_serve(const Piece& piece) const;
  /// Those of a staged piece's tokens that must still leave the owner's device.
  TokenSet missing(const Piece& piece) const;
  /// Adds the runs that fill a piece that `may_serve`. `source` has its missing tokens.
  void gather(const Piece& piece, Source source, plan::Gate gate,
              std::vector<plan::CopyRun>& runs) const;

  /// Notes that the wave of `step` sends some pieces of one tensor and patch what they miss.
  void expect(int step, std::span<const Piece* const> pieces, Source source);
  /// Once that wave is written, shelves an owner's part. Returns the last step that may read it.
  int stock(int step, int owner, const Staged& staged);

 private:
  struct Shelf {
    int last_step = 0;                ///< In which a piece may come from it.
    std::vector<TokenRange> tokens;   ///< Sorted and disjoint.
    std::vector<plan::Address> rows;  ///< Where each of those begins.
  };
  struct Expected {
    Shelf* shelf;
    TokenRange tokens;
    plan::Address from;
  };
  using Label = std::tuple<int, int, plan::Space>;  ///< Owner, patch and tensor.

  static Label label_of(const Piece& piece) { return {piece.owner, piece.patch, piece.tensor}; }
  bool is_staged(const Piece& piece) const;

  const Draft& draft_;
  plan::RowKind kind_;
  std::int64_t row_bytes_;
  std::map<Label, Shelf> shelves_;               ///< Of every piece that `is_staged`.
  std::vector<std::vector<Expected>> expected_;  ///< By owner.
};

}  // namespace seqweave::planner
