#pragma once

#include <cstdint>

#include "seqweave/tensor.hpp"
#include "transport/transport.hpp"

namespace seqweave::transport {

/// The calls whose copies a rank leaves to its router.
enum class Routing : std::uint8_t { Never, Gated, Always };

/// By SEQWEAVE_ROUTER, which is 0, 1 or `always`. Unset, it counts as 1 on a GPU and 0 on the CPU.
Routing read_routing(int rank, DeviceKind device);

/// Throws if routers could not carry every call of those transports, but are asked to.
void check_routing(Routing routing, Choice choice);

}  // namespace seqweave::transport
