#include "runtime/workspace.hpp"

#include <algorithm>
#include <thread>

namespace seqweave::runtime {
namespace {

struct Handles {
  transport::Handle arena;
  transport::Handle staging;
};

}  // namespace

Workspace::Workspace(device::Context& context, Membership& membership)
    : context_(context),
      board_(membership.board),
      fabric_(membership.fabric),
      spans_processes_(membership.spans_processes),
      host_(transport::make_host_transport(context)),
      capacities_(board_.size()),
      arenas_(board_.size()),
      stagings_(board_.size()) {
  // Each rank's route to itself counts as direct.
  if (std::ranges::count(fabric_.routes, Route::Direct) > fabric_.ranks) {
    direct_ = context.properties().device.kind == DeviceKind::Cpu
                  ? transport::make_host_transport(context)
                  : transport::make_ipc_transport(context);
  }
}

Workspace::~Workspace() {
  close_peers();
  board_.mark_closed();
  const device::Memory& arena = arenas_[board_.rank()];
  if (arena && spans_processes_ && direct_ && direct_->owner_frees_last() &&
      !await_peers_closed()) {
    // A peer may still write to it, so it stays until the process ends.
    [[maybe_unused]] const auto* const kept = new device::Memory(arena);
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
  const transport::SharedBuffer arena =
      direct_ ? direct_->allocate(wanted[self].arena_bytes)
              : transport::SharedBuffer{context_.allocate(wanted[self].arena_bytes), {}};
  arenas_[self] = arena.memory;
  const transport::SharedBuffer staging = wanted[self].staging_bytes > 0
                                              ? host_->allocate(wanted[self].staging_bytes)
                                              : transport::SharedBuffer{};
  stagings_[self] = staging.memory;

  const auto handles =
      board_.all_gather(Handles{arena.handle, staging.handle}, "allocate its workspace");
  for (int peer = 0; peer < board_.size(); ++peer) {
    if (peer != self && fabric_.route(self, peer) == Route::Direct) {
      arenas_[peer] = direct_->open(handles[peer].arena);
    }
    // Even over a direct route, a sender reads there what a dynamic mask needs.
    if (peer != self && wanted[peer].staging_bytes > 0) {
      stagings_[peer] = host_->open(handles[peer].staging);
    }
  }
  board_.barrier("open its peers' workspaces");
  capacities_ = std::move(wanted);
}

void Workspace::release() {
  close_peers();
  board_.barrier("close its peers' workspaces");
  arenas_[board_.rank()].reset();
  stagings_[board_.rank()].reset();
  std::ranges::fill(capacities_, plan::Footprint{});
}

void Workspace::close_peers() {
  for (int peer = 0; peer < board_.size(); ++peer) {
    if (peer != board_.rank()) {
      arenas_[peer].reset();
      stagings_[peer].reset();
    }
  }
}

}  // namespace seqweave::runtime
