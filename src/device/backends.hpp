#pragma once

#include "device/context.hpp"

namespace seqweave::device {

std::unique_ptr<Context> open_cpu_context(Share share);
std::unique_ptr<Context> open_cuda_context(int ordinal, Share share);

}  // namespace seqweave::device
