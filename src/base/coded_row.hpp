#pragma once

// A coded row is a byte for each channel, in the 8-bit format E4M3, and then a float scale. It
// stands for centre + scale * code. The centre is a row that the owner's rows of one head and
// tensor have in common; without it, a large offset would use up the three bits of precision.

namespace seqweave {

constexpr int kCodedExtraBytes = sizeof(float);
constexpr float kLargestCode = 448;
constexpr float kLargestFloat16 = 65504;

}  // namespace seqweave
