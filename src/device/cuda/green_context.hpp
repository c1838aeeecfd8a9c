#pragma once

#include "device/context.hpp"
#include "device/cuda/driver.hpp"

namespace seqweave::device::cuda {

using GreenContext = std::shared_ptr<CUgreenCtx_st>;

/// A context confined to one share of the device's multiprocessors. The shares of one count are
/// equal and disjoint; multiprocessors that do not divide evenly stay unused.
GreenContext make_green_context(int ordinal, Share share);

}  // namespace seqweave::device::cuda
