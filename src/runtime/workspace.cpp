#include "runtime/workspace.hpp"

#include <algorithm>
#include <new>
#include <thread>

namespace seqweave::runtime {
namespace {

device::Memory borrowed(std::byte* data) { return {device::Memory(), data}; }

}  // namespace

Workspace::Workspace(device::Context& context, Membership& membership, bool has_router)
    : context_(context),
      board_(membership.board),
      fabric_(membership.fabric),
      spans_processes_(membership.spans_processes),
      has_network_(membership.network() != nullptr),
      puts_(membership.puts.get()),
      host_(transport::make_host_transport(context)),
      capacities_(board_.size()),
      memories_(board_.size()) {
  if (has_router || (fabric_.has(Route::Direct) && puts_ == nullptr)) {
    direct_ = transport::make_direct_transport(context);
  }
}

Workspace::~Workspace() {
  close_peers();
  board_.mark_closed();
  const device::Memory& arena = arena_memory();
  const bool frees_last = arena && spans_processes_ && fabric_.has(Route::Direct) && direct_ &&
                          direct_->owner_frees_last();
  // Ending a network drops the messages that its peers have not yet taken.
  if ((frees_last || has_network_) && !await_peers_closed() && frees_last) {
    // A peer may still write to it, so it stays until the process ends.
    [[maybe_unused]] const auto* const kept = new (std::nothrow) device::Memory(arena);
  }
}

bool Workspace::await_peers_closed() const {
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + 5s;
  for (int rank = 0; rank < board_.size(); ++rank) {
    while (!board_.has_closed(rank) && !board_.has_died(rank)) {
      if (std::chrono::steady_clock::now() > deadline) {
        return false;
      }
      std::this_thread::sleep_for(1ms);
    }
  }
  return true;
}

bool Workspace::fits(const std::vector<plan::Footprint>& footprints) const {
  return std::ranges::equal(footprints, capacities_, [](const auto& need, const auto& capacity) {
    return need.arena_bytes <= capacity.arena_bytes && need.staging_bytes <= capacity.staging_bytes;
  });
}

void Workspace::grow(const std::vector<plan::Footprint>& footprints) {
  std::vector<plan::Footprint> wanted = capacities_;
  for (int rank = 0; rank < board_.size(); ++rank) {
    wanted[rank] = {std::max(wanted[rank].arena_bytes, footprints[rank].arena_bytes),
                    std::max(wanted[rank].staging_bytes, footprints[rank].staging_bytes)};
  }
  release();

  const int self = board_.rank();
  const transport::SharedBuffer arena = allocate_arena(wanted);
  memories_.arenas[self] = arena.memory;
  const transport::SharedBuffer staging = wanted[self].staging_bytes > 0
                                              ? host_->allocate(wanted[self].staging_bytes)
                                              : transport::SharedBuffer{};
  memories_.stagings[self] = staging.memory;

  handles_ = board_.all_gather(Handles{arena.handle, staging.handle}, "allocate its workspace");
  for (int peer = 0; peer < board_.size(); ++peer) {
    if (peer == self) {
      continue;
    }
    Handles& handles = handles_[peer];
    if (fabric_.route(self, peer) == Route::Direct) {
      memories_.arenas[peer] =
          puts_ != nullptr ? borrowed(puts_->mapped_arena(peer)) : direct_->open(handles.arena);
    } else {
      handles.arena = {};
    }
    // Even over a direct route, a sender reads there what a dynamic mask needs.
    if (board_.is_near(peer) && handles.staging) {
      memories_.stagings[peer] = host_->open(handles.staging);
    } else {
      handles.staging = {};
    }
  }
  board_.barrier("open its peers' workspaces");
  capacities_ = std::move(wanted);
}

transport::SharedBuffer Workspace::allocate_arena(const std::vector<plan::Footprint>& wanted) {
  const std::int64_t bytes = wanted[board_.rank()].arena_bytes;
  if (puts_ != nullptr) {
    const auto largest = std::ranges::max(wanted, {}, &plan::Footprint::arena_bytes);
    return {borrowed(puts_->allocate(largest.arena_bytes + 1)), {}};
  }
  return direct_ ? direct_->allocate(bytes) : transport::SharedBuffer{context_.allocate(bytes), {}};
}

void Workspace::release() {
  close_peers();
  board_.barrier("close its peers' workspaces");
  if (puts_ != nullptr) {
    puts_->allocate(0);
  }
  memories_.arenas[board_.rank()].reset();
  memories_.stagings[board_.rank()].reset();
  handles_.clear();
  std::ranges::fill(capacities_, plan::Footprint{});
}

void Workspace::close_peers() {
  for (int peer = 0; peer < board_.size(); ++peer) {
    if (peer != board_.rank()) {
      memories_.arenas[peer].reset();
      memories_.stagings[peer].reset();
    }
  }
}

}  // namespace seqweave::runtime
