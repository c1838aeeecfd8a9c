#include "api/plan_cache.hpp"

#include <algorithm>

namespace seqweave {

PlanCache::Entry* PlanCache::find(const std::vector<std::uint64_t>& key) {
  const auto found = std::ranges::find(entries_, key, &Entry::key);
  if (found == entries_.end()) {
    return nullptr;
  }
  entries_.splice(entries_.begin(), entries_, found);
  return &*found;
}

PlanCache::Entry& PlanCache::insert(Entry entry) {
  constexpr std::size_t kMostEntries = 128;
  constexpr std::int64_t kMostTableBytes = std::int64_t{256} << 20;
  table_bytes_ += entry.program.table_bytes;
  while (entries_.size() >= kMostEntries || (!entries_.empty() && table_bytes_ > kMostTableBytes)) {
    const runtime::Program& oldest = entries_.back().program;
    oldest.last_run->synchronize();
    table_bytes_ -= oldest.table_bytes;
    entries_.pop_back();
  }
  return entries_.emplace_front(std::move(entry));
}

void PlanCache::clear() {
  entries_.clear();
  table_bytes_ = 0;
}

}  // namespace seqweave
