#pragma once

#include <cstdint>

#include "seqweave/tensor.hpp"

namespace seqweave::runtime {

/// The calls whose copies a rank leaves to its router.
enum class Routing : std::uint8_t { Never, Gated, Always };

/// By SEQWEAVE_ROUTER, which is 0, 1 or `always`. Unset, it counts as 1 on a GPU and 0 on the CPU.
Routing read_routing(int rank, DeviceKind device);

}  // namespace seqweave::runtime
