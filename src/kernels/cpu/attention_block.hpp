#pragma once

// The one step of the CPU kernel that is compiled for each instruction set: a tile of queries
// meets a block of keys.

namespace seqweave::kernels::cpu {

constexpr int kMaxHeadDim = 128;
/// Every head_dim is a multiple of this.
constexpr int kChannelStep = 8;
constexpr int kBlockKeys = 128;
/// From one key or value of a block to the next. A power of two would put a column of the block
/// into a few sets of the cache.
constexpr int kKeyStrideFloats = kMaxHeadDim + 16;

/// Queries lie across the lanes of vectors: query `q` is lane `q % lanes` of group `q / lanes`.
/// All arrays are aligned to a vector.
struct BlockStep {
  int head_dim;
  int groups;
  int key_count;         ///< From 1 to kBlockKeys.
  float log2_scale;      ///< Turns a product of a query and a key into a power of two.
  const float* keys;     ///< kBlockKeys rows. Those after `key_count` have no effect.
  const float* values;   ///< Likewise.
  const float* queries;  ///< [group, channel, lane]
  // The running softmax, which the step updates.
  float* maxima;   ///< [group, lane]: the largest product so far; -inf at first.
  float* sums;     ///< [group, lane]: of the weights, which are relative to the maximum.
  float* outputs;  ///< [group, channel, lane]: the weighted sum of values.
};

struct Variant {
  int lanes;
  void (*attend_block)(const BlockStep& step);
};

extern const Variant kPortableVariant;
/// These two exist only on x86-64.
extern const Variant kAvx2Variant;
extern const Variant kAvx512Variant;

}  // namespace seqweave::kernels::cpu
