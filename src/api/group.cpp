#include "seqweave/group.hpp"

#include <algorithm>
#include <barrier>

#include "api/rank.hpp"
#include "base/fail.hpp"
#include "base/limits.hpp"
#include "base/threads.hpp"
#include "runtime/introductions.hpp"

namespace seqweave {

Group::Group(const Bootstrap& bootstrap, Device device, const GroupOptions& options)
    : rank_(std::make_unique<Rank>(bootstrap, device, std::nullopt, options)) {}

void Group::decline(const Bootstrap& bootstrap, const std::string& reason) {
  runtime::share_of_cores(bootstrap);
  runtime::decline(bootstrap, reason);
}

std::vector<Group> Group::local(const std::vector<Device>& devices, const GroupOptions& options,
                                const std::vector<std::int64_t>& nodes) {
  if (devices.empty() || devices.size() > kMaxRanks) {
    fail("devices has {} entries; expected 1 to {}", devices.size(), kMaxRanks);
  }
  if (options.node) {
    fail("node is {}; expected a label for each rank in nodes instead", *options.node);
  }
  if (!nodes.empty() && nodes.size() != devices.size()) {
    fail("nodes has {} entries; expected one for each of {} devices", nodes.size(), devices.size());
  }
  const int size = static_cast<int>(devices.size());
  std::barrier meeting(size);
  std::vector<std::span<const std::byte>> offers(size);
  std::vector<std::unique_ptr<Rank>> ranks(size);
  const bool share_a_gpu = size > 1 && devices.front().kind == DeviceKind::Cuda &&
                           std::ranges::count(devices, devices.front()) == size;
  const auto events = share_a_gpu ? std::make_shared<runtime::TransferEvents>(size) : nullptr;
  run_on_threads(size, [&](int rank) {
    const auto all_gather = [&](std::span<const std::byte> mine) {
      offers[rank] = mine;
      meeting.arrive_and_wait();
      std::vector<std::byte> all;
      for (const auto offer : offers) {
        all.insert(all.end(), offer.begin(), offer.end());
      }
      meeting.arrive_and_wait();
      return all;
    };
    const device::Share share = {
        static_cast<int>(std::count(devices.begin(), devices.begin() + rank, devices[rank])),
        static_cast<int>(std::ranges::count(devices, devices[rank]))};
    GroupOptions own = options;
    own.node = nodes.empty() ? std::nullopt : std::optional(nodes[rank]);
    ranks[rank] = std::make_unique<Rank>(Bootstrap{rank, size, all_gather}, devices[rank], share,
                                         own, events);
  });
  std::vector<Group> groups;
  groups.reserve(size);
  for (auto& rank : ranks) {
    groups.push_back(Group(std::move(rank)));
  }
  return groups;
}

Group::Group(std::unique_ptr<Rank> rank) : rank_(std::move(rank)) {}
Group::Group(Group&&) noexcept = default;

Group& Group::operator=(Group&& other) noexcept {
  Group taken(std::move(other));
  rank_.swap(taken.rank_);
  return *this;
}

Group::~Group() {
  if (rank_ && rank_->is_inherited()) {
    // Freeing it would close the parent's group, and wait for threads that a fork does not copy.
    [[maybe_unused]] const Rank* const kept = rank_.release();
  }
}

void Group::attention(const Operands& operands, const GroupAttentionOptions& options) {
  rank_->attend(operands, nullptr, options);
}

void Group::joint_attention(const Operands& operands, const Operands& text,
                            const GroupAttentionOptions& options) {
  rank_->attend(operands, &text, options);
}

MaskRows Group::predict(const Tensor& query, const Tensor& key, const std::optional<Tensor>& valid,
                        const GroupAttentionOptions& options, const RowAllocator& allocate) {
  // Queries and keys stand in for the tensors that a prediction does not touch.
  return rank_->predict({query, key, key, query, valid, std::nullopt}, options, allocate);
}

std::vector<std::int64_t> Group::all_gather(std::int64_t value) { return rank_->all_gather(value); }

Stats Group::stats() const { return rank_->stats(); }
int Group::rank() const { return rank_->rank(); }
int Group::size() const { return rank_->size(); }
Device Group::device() const { return rank_->device(); }
Topology Group::topology() const { return rank_->topology(); }
void Group::release_memory() { rank_->release_memory(); }

void Group::abort(const std::string& reason) {
  if (!rank_->is_inherited()) {
    rank_->abort(reason);
  }
}

void Group::close() {
  if (!rank_->is_inherited()) {
    rank_->close();
  }
}

}  // namespace seqweave
