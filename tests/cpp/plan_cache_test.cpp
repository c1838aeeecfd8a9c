#include "api/plan_cache.hpp"

#include <gtest/gtest.h>

#include <random>

namespace seqweave::testing {
namespace {

using Programs = std::vector<std::uint64_t>;  ///< By their numbers.

constexpr std::int64_t kUnbounded = std::int64_t{1} << 40;

/// Stands for a run that is still in flight until someone waits for it.
struct RunInFlight final : device::Event {
  void synchronize() override { has_ended = true; }

  bool has_ended = true;
};

/// Makes calls as a rank does. A program has one table, filled with the program's number.
class Caller {
 public:
  explicit Caller(PlanCache::Limits limits) : cache_(limits) {}

  /// Whether the call found its program.
  bool call(std::uint64_t number, std::int64_t table_bytes = 1000) {
    PlanCache::Entry* entry = cache_.find({number});
    const bool found = entry != nullptr;
    const std::vector contents(table_bytes / sizeof(std::int32_t),
                               static_cast<std::int32_t>(number));
    if (!found) {
      runtime::Program program;
      program.row_order = program.tables.add(contents);
      program.last_run = runs_[number] = std::make_shared<RunInFlight>();
      entry = &cache_.insert({{number}, planner::Strategy::Ring, std::move(program)});
    }
    entry->program.tables.load(*context_, *queue_);
    EXPECT_TRUE(std::ranges::equal(entry->program.row_order.entries(), contents));
    runs_[number]->has_ended = false;
    tables_[number] = entry->program.row_order;
    return found;
  }

  /// Of the programs that still take room on the device. The others' runs must have ended.
  Programs loaded() const {
    Programs numbers;
    for (const auto& [number, table] : tables_) {
      EXPECT_EQ(runs_.at(number)->has_ended, table.data() == nullptr) << "program " << number;
      if (table.data() != nullptr) {
        numbers.push_back(number);
      }
    }
    return numbers;
  }

  PlanCache& cache() { return cache_; }

 private:
  std::unique_ptr<device::Context> context_ = device::open_context(Device{});
  std::unique_ptr<device::Queue> queue_ = context_->make_queue();
  PlanCache cache_;
  std::map<std::uint64_t, std::shared_ptr<RunInFlight>> runs_;
  std::map<std::uint64_t, device::Table<std::int32_t>> tables_;
};

TEST(PlanCache, KeepsTheLatestProgramsOnTheHostAndFewerOnTheDevice) {
  constexpr std::size_t kOnDevice = 3;
  constexpr std::size_t kOnHost = 7;
  Caller caller({.device = {kOnDevice, kUnbounded}, .host = {kOnHost, kUnbounded}});
  std::minstd_rand random;
  Programs latest_first;
  for (int call = 0; call < 500; ++call) {
    const std::uint64_t number = random() % 12;
    ASSERT_EQ(caller.call(number), std::erase(latest_first, number) == 1) << "call " << call;
    latest_first.insert(latest_first.begin(), number);
    latest_first.resize(std::min(latest_first.size(), kOnHost));
    Programs on_device = latest_first;
    on_device.resize(std::min(on_device.size(), kOnDevice));
    std::ranges::sort(on_device);
    ASSERT_EQ(caller.loaded(), on_device) << "call " << call;
  }
}

TEST(PlanCache, BoundsTheBytesOnTheDeviceExactly) {
  Caller caller({.device = {100, 3000}, .host = {100, kUnbounded}});
  caller.call(1);
  caller.call(2, 2000);
  EXPECT_EQ(caller.loaded(), (Programs{1, 2}));
  caller.call(3, 4);
  EXPECT_EQ(caller.loaded(), (Programs{2, 3}));
  EXPECT_TRUE(caller.call(1));
  EXPECT_EQ(caller.loaded(), (Programs{1, 3}));
}

TEST(PlanCache, AProgramAboveBothBoundsIsKeptAlone) {
  Caller caller({.device = {100, 30'000}, .host = {100, 50'000}});
  caller.call(1);
  caller.call(2, 60'000);
  EXPECT_EQ(caller.loaded(), Programs{2});
  EXPECT_TRUE(caller.call(2, 60'000));
  EXPECT_FALSE(caller.call(1));
  EXPECT_FALSE(caller.call(3));
  EXPECT_EQ(caller.loaded(), (Programs{1, 3}));
  EXPECT_FALSE(caller.call(2, 60'000));
}

TEST(PlanCache, StartsAfreshOnceCleared) {
  Caller caller({.device = {100, 2000}, .host = {2, kUnbounded}});
  for (int turn = 0; turn < 2; ++turn) {
    EXPECT_FALSE(caller.call(1));
    EXPECT_FALSE(caller.call(2));
    EXPECT_EQ(caller.loaded(), (Programs{1, 2}));
    caller.cache().clear();
  }
}

}  // namespace
}  // namespace seqweave::testing
