#include "device/tables.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>

namespace seqweave::device {
namespace {

TEST(Tables, KeepTheirEntriesAlignedThroughLoadsAndLaterAdditions) {
  const auto context = open_context(Device{});
  const auto queue = context->make_queue();
  const std::vector<std::uint8_t> bytes = {1, 2, 3};
  const std::vector<double> reals = {0.5, -4, 1e100};
  const std::vector<std::int32_t> integers = {7, -8};

  Tables tables;
  const Table first = tables.add(bytes);
  const Table empty = tables.add(std::vector<float>());
  const Table second = tables.add(reals);
  EXPECT_EQ(tables.bytes(), 16 + 24);
  EXPECT_EQ(first.data(), nullptr);

  tables.load(*context, *queue);
  EXPECT_TRUE(std::ranges::equal(second.entries(), reals));
  second.entries().front() = 9;
  tables.unload();

  const Table third = tables.add(integers);
  tables.load(*context, *queue);
  EXPECT_EQ(tables.bytes(), 48 + 8);
  EXPECT_EQ(empty.data(), nullptr);
  EXPECT_TRUE(std::ranges::equal(first.entries(), bytes));
  EXPECT_TRUE(std::ranges::equal(second.entries(), reals));
  EXPECT_TRUE(std::ranges::equal(third.entries(), integers));
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(third.data()) % 16, 0);
}

}  // namespace
}  // namespace seqweave::device
