#pragma once

namespace seqweave {

/// The softmax state of one query is `head_dim + kStateExtraFloats` floats: the normalised output
/// over the keys seen so far, then their natural-log LSE, then unused floats that keep rows
/// 16-byte aligned. A query that has seen no key has output 0 and LSE -inf.
constexpr int kStateExtraFloats = 4;

}  // namespace seqweave
