#pragma once

#include <memory>
#include <vector>

#include "plan/plan.hpp"
#include "runtime/membership.hpp"

namespace seqweave::runtime {

/// This rank's arena and staging memory, and its view of those peers' that its routes use. One
/// workspace serves all plans. It changes only while this rank's queues are idle.
class Workspace {
 public:
  Workspace(device::Context& context, Membership& membership);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  /// Tells the other ranks that this one has closed.
  ~Workspace();

  /// Gives the same answer on every rank.
  bool fits(const std::vector<plan::Footprint>& footprints) const;
  /// Collective.
  void grow(const std::vector<plan::Footprint>& footprints);
  /// Collective.
  void release();

  const plan::Footprint& own() const { return capacities_[board_.rank()]; }
  const device::Memory& arena_memory() const { return arenas_[board_.rank()]; }
  std::byte* arena() const { return arena_memory().get(); }

  std::byte* resolve(plan::Address address) const {
    const auto& buffers = address.space() == plan::Space::Arena ? arenas_ : stagings_;
    return buffers[address.rank()].get() + address.offset_bytes();
  }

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
  std::unique_ptr<transport::Transport> direct_;  ///< Null unless direct routes need it.
  std::vector<plan::Footprint> capacities_;
  std::vector<device::Memory> arenas_;
  std::vector<device::Memory> stagings_;
};

}  // namespace seqweave::runtime
