#pragma once

#include <optional>
#include <string>
#include <vector>

#include "device/context.hpp"
#include "planner/planner.hpp"
#include "runtime/board.hpp"
#include "seqweave/error.hpp"
#include "transport/transport.hpp"

namespace seqweave::testing {

inline constexpr std::array<planner::Strategy, 7> kStrategies = {
    planner::Strategy::Ring,   planner::Strategy::Ulysses, planner::Strategy::Demand,
    planner::Strategy::Hybrid, planner::Strategy::Usp,     planner::Strategy::Topology,
    planner::Strategy::Torus};

/// A problem, with its mask also as a plain table that owes nothing to the library.
struct Case {
  Shape shape;
  std::vector<Holding> holdings;
  std::optional<BlockMask> mask;
  std::optional<Placement> placement;
  std::vector<std::uint8_t> keep;  ///< [plane][query block][key block]; empty if dense.
  std::int64_t query_block = 1;
  std::int64_t key_block = 1;

  /// Dense, with equal shards.
  static Case even(int ranks, std::int64_t tokens_each, std::int64_t heads, std::int64_t head_dim);
  /// Anything at once: uneven and empty shards, text, padding, strides, a scattered placement.
  static Case random(std::uint64_t seed, std::int64_t most_tokens_each);

  void draw_mask(std::uint64_t seed, double density, std::int64_t query_size,
                 std::int64_t key_size);
  /// In most planes, a mask under which runs of blocks attend only to themselves. Some runs are
  /// joined with a distant one, and some planes keep only a part of those pairs.
  void draw_islands(std::uint64_t seed, std::int64_t block);
  /// Deals the tokens out at random, so that every rank has a few of each block.
  void scatter(std::uint64_t seed);

  int ranks() const { return static_cast<int>(holdings.size()); }
  std::int64_t tokens() const;
  /// The model-order tokens of a rank.
  std::vector<std::int32_t> tokens_of(int rank) const;
  bool keeps(int plane, std::int64_t query, std::int64_t key) const;
  /// Of queries and keys, with the text, counted from the table.
  std::int64_t kept_pairs() const;
  Problem problem() const { return {shape, holdings, mask, placement}; }
  /// The same, with a mask of these blocks that only the device knows.
  Problem dynamic_problem() const {
    const BlockGrid grid(query_block, key_block);
    return {shape, holdings, std::nullopt, placement, &grid};
  }
};

/// HunyuanVideo's shape with sliding tiles, in consecutive shards. The heads take the windows of
/// `shapes` in turn. It has no `keep`.
Case hunyuan_layer(int ranks, const std::vector<masks::Extent>& shapes = {
                                  {5, 3, 3}, {1, 6, 10}, {3, 3, 5}, {5, 1, 10}, {5, 6, 1}});

/// Whether `hybrid` cuts any plane.
bool is_cut_into_islands(const Case& given, const Fabric& fabric);

/// Plans, and has the verifier prove the plan.
plan::Plan proved_plan(const Problem& problem, const Fabric& fabric, planner::Strategy strategy);

/// For the ranks of one node to share.
device::Memory make_board_memory(int ranks);
/// The same, with the handle by which routers open it.
transport::SharedBuffer make_shared_board(int ranks);

/// A rank's view of that memory, where all ranks are threads of this process.
runtime::Board seat(const device::Memory& memory, int rank, int ranks);

Fabric with_routers(Fabric fabric);

/// Each pair gets a route of its own, and each rank one of two sockets.
Fabric mixed_fabric(int ranks, std::uint64_t seed);

/// Up to four nodes of any sizes, with their ranks in any order and `between` between them.
Fabric scattered_nodes(int ranks, std::uint64_t seed, Route between);

/// The same nodes, of threads: any pair may be direct or staged.
Fabric posing_nodes(int ranks, std::uint64_t seed);

/// One of the three above.
Fabric any_fabric(int ranks, std::uint64_t seed);

/// Nodes of consecutive ranks that write to each other directly.
Fabric cluster(int nodes, int ranks_each, Route between, int processors = 108);

/// The message of the `Exception` that `body` throws, or a note that it threw none.
template <class Exception, class Body>
std::string message_of(const Body& body) {
  try {
    body();
  } catch (const Exception& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

}  // namespace seqweave::testing
