#include "plan/usage.hpp"

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <utility>

namespace seqweave::testing {
namespace {

using LatestByLane = std::map<int, std::int32_t>;

void keep_latest(LatestByLane& latest, plan::User user) {
  if (user.operation >= 0) {
    latest[user.lane] = std::max(latest[user.lane], user.operation);
  }
}

TEST(Usage, NamesTheSameOperationsAsATableOfSingleBytes) {
  constexpr std::int64_t kBytes = 1000;
  std::vector<plan::User> writers(kBytes);
  std::vector<LatestByLane> readers(kBytes);
  plan::Usage usage;
  std::minstd_rand generator(1);
  const auto below = [&](std::int64_t end) { return static_cast<int>(generator() % end); };
  for (std::int32_t operation = 0; operation < 10'000; ++operation) {
    const plan::User user = {below(4), operation};
    // Short ranges fill pages, and the rare long ones span them.
    const std::int64_t begin = below(kBytes);
    const ByteRange bytes = {begin, std::min(kBytes, begin + 1 + below(below(200) == 0 ? 600 : 4))};
    const bool writes = below(2) == 0;
    LatestByLane expected;
    for (std::int64_t byte = bytes.begin; byte < bytes.end; ++byte) {
      if (!writes || readers[byte].empty()) {
        keep_latest(expected, writers[byte]);
      }
      if (writes) {
        for (const auto& [lane, reader] : std::exchange(readers[byte], {})) {
          keep_latest(expected, {lane, reader});
        }
        writers[byte] = user;
      } else {
        keep_latest(readers[byte], user);
      }
    }
    std::vector<plan::User> earlier;
    writes ? usage.write(bytes, user, earlier) : usage.read(bytes, user, earlier);
    LatestByLane found;
    for (const plan::User other : earlier) {
      keep_latest(found, other);
    }
    ASSERT_EQ(found, expected) << "operation " << operation;
  }
}

}  // namespace
}  // namespace seqweave::testing
