#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <bitset>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

#include "base/elements.hpp"
#include "base/huge_pages.hpp"
#include "base/ranges.hpp"

namespace seqweave {
namespace {

constexpr int kUniverse = 64;

std::bitset<kUniverse> bits_of(std::span<const TokenRange> ranges) {
  std::bitset<kUniverse> bits;
  for (const TokenRange range : ranges) {
    for (std::int64_t token = range.begin; token < range.end; ++token) {
      bits.set(token);
    }
  }
  return bits;
}

TEST(RangeSet, AgreesWithABitset) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 generator(seed);
    std::array<std::vector<TokenRange>, 2> lists;
    for (int index = 0; index < 12; ++index) {
      const auto begin = static_cast<std::int64_t>(generator() % (kUniverse - 8));
      lists[index % 2].push_back({begin, begin + static_cast<std::int64_t>(generator() % 8)});
    }
    const TokenSet first(lists[0]);
    const TokenSet second(lists[1]);
    EXPECT_EQ(first.size(), bits_of(lists[0]).count());
    EXPECT_EQ(bits_of(first.united(second).ranges()), bits_of(lists[0]) | bits_of(lists[1]));
    EXPECT_EQ(bits_of(first.intersected(second).ranges()), bits_of(lists[0]) & bits_of(lists[1]));
    EXPECT_EQ(bits_of(first.without(second.ranges()).ranges()),
              bits_of(lists[0]) & ~bits_of(lists[1]));
  }
}

/// The bytes of `block` that the kernel lists as advised to be huge pages.
std::uintptr_t advised_bytes(std::span<const std::byte> block) {
  const auto first = std::bit_cast<std::uintptr_t>(block.data());
  std::ifstream mappings("/proc/self/smaps");
  std::uintptr_t advised = 0;
  std::uintptr_t shared = 0;
  for (std::string line; std::getline(mappings, line);) {
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;
    char dash = 0;
    if (std::istringstream(line) >> std::hex >> begin >> dash >> end && dash == '-') {
      shared = std::clamp(end, first, first + block.size()) -
               std::clamp(begin, first, first + block.size());
    } else if (line.starts_with("VmFlags:") && line.find(" hg") != std::string::npos) {
      advised += shared;
    }
  }
  return advised;
}

TEST(HugePages, AreAskedForAllWholePagesOfALargeBlock) {
  if (!std::filesystem::exists("/sys/kernel/mm/transparent_hugepage")) {
    GTEST_SKIP() << "this kernel has no transparent huge pages";
  }
  constexpr std::size_t kPageBytes = 2 << 20;
  const std::pmr::vector<std::byte> block(20 * kPageBytes, huge_pages());
  EXPECT_GE(advised_bytes(block), block.size() - kPageBytes);
}

TEST(Elements, Float16FollowsItsDefinitionAndRoundsTiesToEven) {
  for (std::uint16_t bits = 0; bits < 0x7C00; ++bits) {
    const int exponent = bits / 1024;
    const auto significand = static_cast<float>(bits % 1024 + (exponent > 0 ? 1024 : 0));
    const float step = std::ldexp(1.0F, std::max(exponent, 1) - 25);
    ASSERT_EQ(float16_to_float(bits), significand * step);
    ASSERT_EQ(float_to_float16(-significand * step), bits | 0x8000U);
    ASSERT_EQ(float_to_float16((significand + 0.5F) * step), bits + bits % 2);
  }
  EXPECT_TRUE(std::isinf(float16_to_float(float_to_float16(1e6F))));
  EXPECT_TRUE(std::isnan(float16_to_float(float_to_float16(NAN))));
}

TEST(Elements, BFloat16RoundsTiesToEven) {
  EXPECT_EQ(bfloat16_to_float(float_to_bfloat16(257)), 256);
  EXPECT_EQ(bfloat16_to_float(float_to_bfloat16(259)), 260);
  EXPECT_EQ(bfloat16_to_float(float_to_bfloat16(257.01F)), 258);
  EXPECT_TRUE(std::isnan(bfloat16_to_float(float_to_bfloat16(NAN))));
}

}  // namespace
}  // namespace seqweave
