#pragma once

#include <vector>

#include "planner/draft.hpp"

namespace seqweave::planner {

/// Writes the operations of the 8-bit wire. Rows are encoded once, by their owner; relays pass the
/// codes on.
class Coding {
 public:
  explicit Coding(const Draft& draft);

  /// Has each owner find its centres, and adds the runs that take them to all others.
  void share_centres(std::vector<plan::CopyRun>& transfers) const;

  /// Adds the runs that fill `to` with `tokens` of the tensor and plane of `piece`, on its owner.
  void encode(const Piece& piece, const TokenSet& tokens, plan::Address to, plan::Code& code) const;

  /// The run that turns a piece's `travelled` into its `rows`.
  plan::CodeRun decode(const Piece& piece) const;

 private:
  std::int64_t rows_each() const;
  plan::Address centres(int holder, int owner) const;
  plan::Address centre(int holder, const Piece& piece) const;

  const Draft& draft_;
  std::vector<plan::Address> centres_;  ///< By holder; each has [owner][tensor][plane].
};

}  // namespace seqweave::planner
