#pragma once

#include <cstdint>

namespace seqweave {

constexpr std::int64_t kMaxTokens = std::int64_t{1} << 26;
constexpr std::int64_t kMaxPlanes = std::int64_t{1} << 16;  ///< Batch times heads.
constexpr std::int64_t kMaxHeadDim = 128;
/// A row of scores must fit in a multiprocessor's shared memory.
constexpr std::int64_t kMaxDynamicKeyBlocks = 16384;
constexpr int kMaxRanks = 1024;

}  // namespace seqweave
