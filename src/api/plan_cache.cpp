#include "api/plan_cache.hpp"

#include <algorithm>
#include <ranges>

#include "base/hash.hpp"

namespace seqweave {
namespace {

bool exceeds(PlanCache::Amount amount, PlanCache::Amount limit) {
  return amount.programs > 1 && (amount.programs > limit.programs || amount.bytes > limit.bytes);
}

std::uint64_t hash_of(const PlanCache::Key& key) { return Hash().add(key).value(); }

}  // namespace

PlanCache::Limits PlanCache::limits_for(int ranks) {
  constexpr std::int64_t kDeviceBytes = std::int64_t{256} << 20;
  // Ranks divide a plan's tables between them, so this is room for about as many plans in any
  // group. HunyuanVideo's 651 published masks need about 3 GB of it.
  constexpr std::int64_t kGroupHostBytes = std::int64_t{4} << 30;
  return {.device = {128, kDeviceBytes},
          .host = {4096, std::max(kDeviceBytes, kGroupHostBytes / std::max(ranks, 1))}};
}

PlanCache::Entry* PlanCache::find(const Key& key) {
  const auto found = places_.find(key);
  return found == places_.end() ? nullptr : &make_latest(found->second);
}

PlanCache::Entry& PlanCache::insert(Entry entry) {
  Place& place = places_[entry.key];
  place.host_bytes = entry.program.host_bytes();
  place.entry = older_.insert(older_.begin(), std::move(entry));
  host_bytes_ += place.host_bytes;
  Entry& latest = make_latest(place);
  const auto forgotten = last_calls_of_forgotten_.extract(hash_of(latest.key));
  while (exceeds({std::ssize(places_), host_bytes_}, limits_.host)) {
    if (older_.empty()) {
      unload_oldest();
    }
    forget(choose_to_forget(forgotten ? calls_ - forgotten.mapped() : 0));
  }
  return latest;
}

PlanCache::Entry& PlanCache::make_latest(Place& place) {
  place.last_call = ++calls_;
  recent_.splice(recent_.begin(), place.is_recent ? recent_ : older_, place.entry);
  if (!place.is_recent) {
    place.is_recent = true;
    device_bytes_ += place.entry->program.tables.bytes();
  }
  while (exceeds({std::ssize(recent_), device_bytes_}, limits_.device)) {
    unload_oldest();
  }
  return recent_.front();
}

void PlanCache::unload_oldest() {
  Place& place = places_.at(recent_.back().key);
  runtime::Program& program = place.entry->program;
  program.last_run->synchronize();
  program.tables.unload();
  device_bytes_ -= program.tables.bytes();
  place.is_recent = false;
  older_.splice(older_.begin(), recent_, place.entry);
}

PlanCache::Key PlanCache::choose_to_forget(std::int64_t cycle_calls) const {
  // Twice, since a program that serves several calls of a cycle is out of use for less than all.
  const Key& oldest = older_.back().key;
  if (calls_ - places_.at(oldest).last_call > 2 * cycle_calls) {
    return oldest;
  }
  // In a cycle the oldest is needed next. Going by key makes all ranks forget the same programs,
  // and a call waits if even one rank has to plan.
  const auto is_older = [](const auto& keyed) { return !keyed.second.is_recent; };
  return std::ranges::find_if(std::views::reverse(places_), is_older)->first;
}

void PlanCache::forget(const Key& key) {
  // A cycle that passes this bound would find few programs anyway.
  if (std::ssize(last_calls_of_forgotten_) >= 4 * limits_.host.programs) {
    last_calls_of_forgotten_.clear();
  }
  const Place place = places_.extract(key).mapped();
  last_calls_of_forgotten_[hash_of(key)] = place.last_call;
  host_bytes_ -= place.host_bytes;
  older_.erase(place.entry);
}

void PlanCache::clear() { *this = PlanCache(limits_); }

}  // namespace seqweave
