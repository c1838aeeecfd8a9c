#pragma once

#include <map>
#include <vector>

#include "planner/draft.hpp"

namespace seqweave::planner {

/// Writes the operations that bring queries, keys, values and validity flags to their workers.
class Inputs {
 public:
  explicit Inputs(const Draft& draft);

  /// Packs and sends what `step` is the first to use, and gives those pieces their addresses.
  void fetch(int step);

  /// Frees the buffers that no step after `step` uses.
  void release(int step);

  plan::Address flags(int worker) const { return flags_[worker]; }

 private:
  /// What one call of `fetch` moves.
  struct Traffic {
    std::vector<plan::Copy> packs;  ///< By rank.
    std::vector<plan::CopyRun> transfers;
  };

  void share_flags(Traffic& traffic) const;
  void place(int step, int worker);
  void send_from_owner(int step, int owner, const std::vector<const Piece*>& wanted,
                       Traffic& traffic);
  /// Adds the runs that fill `to` with its tokens, out of a buffer that has them all.
  void gather(const TokenLayout& from_layout, plan::Address from, const TokenLayout& to_layout,
              plan::Address to, std::vector<plan::CopyRun>& runs) const;

  const Draft& draft_;
  std::vector<plan::Address> flags_;
  std::map<int, std::vector<plan::Address>> buffers_by_last_step_;
};

}  // namespace seqweave::planner
