#pragma once

#include <map>
#include <span>
#include <vector>

#include "planner/coding.hpp"
#include "planner/shelves.hpp"

namespace seqweave::planner {

/// Writes the operations that bring queries, keys, values, validity flags and the rows of a
/// dynamic mask to their workers.
class Inputs {
 public:
  Inputs(const Draft& draft, const Schedule& schedule);

  /// Packs and sends what `step` is the first to use, and gives those pieces their addresses.
  void fetch(int step);

  /// Whether that would leave every worker's arena within a limit.
  bool has_room_for(int step, std::int64_t limit_bytes) const;

  /// Comes just before the step is attended. Decodes what came coded, and frees the buffers that
  /// the rows travelled from, so that results can take their place.
  void arrive(int step);
  /// Frees the buffers that no step after `step` uses.
  void release(int step);

  plan::Address flags(int worker) const { return flags_[worker]; }
  std::int64_t needs_bytes() const { return needs_bytes_; }

 private:
  /// What one call of `fetch` moves.
  struct Wave {
    std::vector<plan::Copy> packs;    ///< By rank.
    std::vector<plan::Code> encodes;  ///< By rank.
    Transfers transfers;
    Transfers forwards;                                  ///< Of rows that `transfers` bring.
    std::vector<std::vector<const Piece*>> wanted_from;  ///< By owner.
  };

  void share_flags(Wave& wave) const;
  /// Of pieces that are placed, as are their sources.
  void order(int step, int worker, Wave& wave);
  void share_mask_rows(Wave& wave);
  void fetch_mask_rows(int worker, Queries& queries, Wave& wave);
  /// What a piece's rows are when they reach the worker's arena.
  plan::RowKind kind_of(const Piece& piece) const;
  void place(int step, int worker);
  /// Gives each piece its `address` in one new buffer, which it returns. May reorder them.
  plan::Address lay_out(int worker, std::span<Piece*> pieces, plan::RowKind kind,
                        plan::Address Piece::* address) const;
  void send_from_relay(const Piece& piece, Wave& wave) const;
  void send_from_owner(int step, int owner, Wave& wave);
  int gated_plane(const Piece& piece) const { return needs_bytes_ > 0 ? piece.plane : -1; }
  /// Adds the runs that fill `to` with its tokens, out of a buffer that has them all. They are
  /// gated if `plane` is not negative.
  void gather(const TokenLayout& from_layout, plan::Address from, const TokenLayout& to_layout,
              plan::Address to, plan::RowKind kind, std::vector<plan::CopyRun>& runs,
              int plane = -1) const;

  const Draft& draft_;
  Shelves shelves_;
  bool group_by_owner_;
  std::int64_t needs_bytes_;
  std::vector<plan::Address> flags_;
  std::optional<Coding> coding_;          ///< If the wire is coded.
  std::vector<plan::Address> mask_rows_;  ///< Each rank's own, packed.
  std::map<int, std::vector<plan::Address>> buffers_by_last_step_;
  std::map<int, std::vector<plan::Address>> buffers_by_first_step_;
  bool has_sent_ = false;
};

}  // namespace seqweave::planner
