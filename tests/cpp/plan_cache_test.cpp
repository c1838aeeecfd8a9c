#include "api/plan_cache.hpp"

#include <gtest/gtest.h>

#include <array>
#include <numeric>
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

  /// Calls each program in turn, and counts those that were not found.
  std::size_t missed_in(const Programs& request) {
    return std::ranges::count_if(request, [&](auto number) { return !call(number); });
  }

  /// The programs that the cache still owns.
  Programs kept() const {
    Programs numbers;
    for (const auto& [number, run] : runs_) {
      if (run.use_count() > 1) {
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

/// `count` numbers from `first` on.
Programs numbered(std::uint64_t first, std::size_t count) {
  Programs numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

/// The same in an order that has nothing to do with the keys, as a model's masks come.
Programs request_of(std::uint64_t first, std::size_t count) {
  Programs numbers = numbered(first, count);
  std::ranges::shuffle(numbers, std::minstd_rand());
  return numbers;
}

PlanCache::Limits room_for(std::int64_t on_device, std::int64_t on_host) {
  return {.device = {on_device, kUnbounded}, .host = {on_host, kUnbounded}};
}

TEST(PlanCache, KeepsTheLatestProgramsOnTheDeviceAndMoreOnTheHost) {
  constexpr std::size_t kOnDevice = 3;
  constexpr std::size_t kOnHost = 7;
  Caller caller(room_for(kOnDevice, kOnHost));
  std::minstd_rand random;
  Programs latest_first;
  for (int call = 0; call < 500; ++call) {
    const std::uint64_t number = random() % 12;
    const bool was_kept = std::ranges::binary_search(caller.kept(), number);
    ASSERT_EQ(caller.call(number), was_kept) << "call " << call;
    std::erase(latest_first, number);
    latest_first.insert(latest_first.begin(), number);
    ASSERT_EQ(caller.kept().size(), std::min(latest_first.size(), kOnHost)) << "call " << call;
    Programs on_device = latest_first;
    on_device.resize(std::min(on_device.size(), kOnDevice));
    std::ranges::sort(on_device);
    ASSERT_EQ(caller.loaded(), on_device) << "call " << call;
  }
}

TEST(PlanCache, NewProgramsPushOutTheOldest) {
  Caller caller(room_for(2, 4));
  caller.missed_in({1, 9, 2, 8, 1, 3, 4});
  EXPECT_EQ(caller.kept(), (Programs{1, 3, 4, 8}));
}

TEST(PlanCache, ACycleBeyondTheHostsBoundMissesLittleMoreThanItsExcess) {
  for (const std::size_t excess : {1, 20, 100}) {
    Caller caller(room_for(10, 100));
    const Programs request = request_of(0, 100 + excess);
    caller.missed_in(request);
    caller.missed_in(request);
    for (int turn = 0; turn < 20; ++turn) {
      // Those on the device are the latest, and so not free to be chosen.
      ASSERT_LE(caller.missed_in(request), excess + 10) << excess << ", turn " << turn;
    }
  }
}

TEST(PlanCache, RanksWithUnequalProgramsMissTheSameOnesOfACycle) {
  const PlanCache::Limits limits = {.device = {10, kUnbounded}, .host = {1000, 2'000'000}};
  std::array ranks = {Caller(limits), Caller(limits)};
  for (int turn = 0; turn < 30; ++turn) {
    std::minstd_rand sizes;
    std::array<int, 2> missed_alone{};
    for (const std::uint64_t number : request_of(0, 130)) {
      const auto finds = [&](Caller& rank) { return rank.call(number, 4000 * (1 + sizes() % 9)); };
      const std::array found = {finds(ranks[0]), finds(ranks[1])};
      missed_alone[found[0] ? 1 : 0] += found[0] != found[1] ? 1 : 0;
    }
    // One rank may have less room, and so miss more.
    ASSERT_LE(std::ranges::min(missed_alone), 1) << "turn " << turn;
  }
}

TEST(PlanCache, ProgramsThatAreNoLongerCalledGiveWayToOnesThatCameBack) {
  Caller caller(room_for(10, 100));
  const Programs returning = request_of(1000, 100);
  caller.missed_in(returning);
  caller.missed_in(request_of(0, 100));
  caller.missed_in(returning);
  caller.missed_in(returning);
  EXPECT_LE(caller.missed_in(returning), 10);
  EXPECT_EQ(caller.kept(), numbered(1000, 100));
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
