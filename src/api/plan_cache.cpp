#include "api/plan_cache.hpp"

#include <algorithm>

namespace seqweave {
namespace {

bool exceeds(PlanCache::Amount amount, PlanCache::Amount limit) {
  return amount.programs > 1 && (amount.programs > limit.programs || amount.bytes > limit.bytes);
}

}  // namespace

PlanCache::Limits PlanCache::limits_for(int ranks) {
  constexpr std::int64_t kDeviceBytes = std::int64_t{256} << 20;
  // Ranks divide a plan's tables between them, so this is room for about as many plans in any
  // group. HunyuanVideo's 651 published masks need up to 3.6 GB of it.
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
  while (exceeds({std::ssize(places_), host_bytes_}, limits_.host)) {
    forget_oldest();
  }
  return latest;
}

PlanCache::Entry& PlanCache::make_latest(Place& place) {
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

void PlanCache::forget_oldest() {
  if (older_.empty()) {
    unload_oldest();
  }
  const auto place = places_.find(older_.back().key);
  host_bytes_ -= place->second.host_bytes;
  places_.erase(place);
  older_.pop_back();
}

void PlanCache::clear() { *this = PlanCache(limits_); }

}  // namespace seqweave
