#pragma once

#include <memory>
#include <vector>

#include "runtime/membership.hpp"
#include "runtime/memories.hpp"

namespace seqweave::runtime {

/// This rank's arena and staging memory, and its view of those peers' that its routes use. One
/// workspace serves all plans. It changes only while this rank's queues are idle.
class Workspace {
 public:
  /// With `has_router`, another process can open the arena even if no route is direct.
  Workspace(device::Context& context, Membership& membership, bool has_router);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  /// Tells the other ranks that this one has closed.
  ~Workspace();

  /// Gives the same answer on every rank.
  bool fits(const std::vector<plan::Footprint>& footprints) const;
  /// Collective. Staging memories that keep their size stay pinned; the arenas are new.
  void grow(const std::vector<plan::Footprint>& footprints);
  /// Collective.
  void release();

  const plan::Footprint& own() const { return capacities_[board_.rank()]; }
  const device::Memory& arena_memory() const { return memories_.arenas[board_.rank()]; }
  std::byte* arena() const { return arena_memory().get(); }

  const Memories& memories() const { return memories_; }
  std::byte* resolve(plan::Address address) const { return memories_.resolve(address); }
  /// By rank: those of the memories that this rank uses.
  const std::vector<Handles>& handles() const { return handles_; }

 private:
  transport::SharedBuffer allocate_arena(const std::vector<plan::Footprint>& wanted);
  void close_peers();
  bool await_peers_closed() const;

  device::Context& context_;
  Board& board_;
  const Fabric& fabric_;
  bool spans_processes_;
  bool has_network_;
  transport::PutNetwork* puts_;  ///< If not null, it owns the arenas.
  std::unique_ptr<transport::Transport> host_;
  std::unique_ptr<transport::Transport> direct_;  ///< Null unless another process needs it.
  std::vector<plan::Footprint> capacities_;
  Memories memories_;
  std::vector<Handles> handles_;
};

}  // namespace seqweave::runtime
