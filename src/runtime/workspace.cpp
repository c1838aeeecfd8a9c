#include "runtime/workspace.hpp"

#include <algorithm>
#include <new>
#include <thread>

namespace seqweave::runtime {
namespace {

device::Memory borrowed(std::byte* data) { return {device::Memory(), data}; }

/// Each mask of a model would make another rank's memory a little too small. So when one kind of
/// memory has to grow again, every rank that has any takes the largest need and `spare_percent`.
void enlarge(std::vector<plan::Footprint>& capacities, const std::vector<plan::Footprint>& needs,
             std::int64_t plan::Footprint::* kind, int spare_percent) {
  const auto suffices = [](std::int64_t capacity, std::int64_t need) {
    return capacity == 0 || need <= capacity;
  };
  const std::int64_t most_bytes = std::ranges::max(needs, {}, kind).*kind;
  const std::int64_t least_bytes = std::ranges::equal(capacities, needs, suffices, kind, kind)
                                       ? 0
                                       : most_bytes * (100 + spare_percent) / 100;
  for (std::size_t rank = 0; rank < needs.size(); ++rank) {
    std::int64_t& bytes = capacities[rank].*kind;
    bytes = std::max(bytes, needs[rank].*kind);
    bytes = bytes == 0 ? 0 : std::max(bytes, least_bytes);
  }
}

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
  const int self = board_.rank();
  std::vector<plan::Footprint> wanted = capacities_;
  // Device memory is scarce and quick to get, while pinning can take a second.
  enlarge(wanted, footprints, &plan::Footprint::arena_bytes, 0);
  enlarge(wanted, footprints, &plan::Footprint::staging_bytes, 25);
  std::vector<device::Memory> kept(board_.size());
  for (int rank = 0; rank < board_.size(); ++rank) {
    if (wanted[rank].staging_bytes == capacities_[rank].staging_bytes) {
      kept[rank] = memories_.stagings[rank];
    }
  }
  transport::SharedBuffer staging = {kept[self],
                                     kept[self] ? handles_[self].staging : transport::Handle{}};
  release();

  const transport::SharedBuffer arena = allocate_arena(wanted);
  memories_.arenas[self] = arena.memory;
  if (!staging.memory && wanted[self].staging_bytes > 0) {
    staging = host_->allocate(wanted[self].staging_bytes);
  }
  memories_.stagings[self] = staging.memory;

  handles_ = board_.all_gather(Handles{arena.handle, staging.handle}, "allocate its workspace");
  for (int peer = 0; peer < board_.size(); ++peer) {
    if (peer == self) {
      continue;
    }
    Handles& handles = handles_[peer];
    if (fabric_.route(self, peer) == Route::Direct) {
      memories_.arenas[peer] = puts_ != nullptr
                                   ? borrowed(puts_->mapped_arena(peer))
                                   : open_memory_of(peer, handles.arena, *direct_, board_);
    } else {
      handles.arena = {};
    }
    // Even over a direct route, a sender reads there what a dynamic mask needs.
    if (board_.is_near(peer) && handles.staging) {
      memories_.stagings[peer] =
          kept[peer] ? kept[peer] : open_memory_of(peer, handles.staging, *host_, board_);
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
