#pragma once

#include <memory>

#include "bindings.hpp"
#include "seqweave/bootstrap.hpp"

namespace seqweave {

/// Wraps a `_gloo.GlooMessenger`. The result takes the GIL when it needs it.
std::unique_ptr<Messenger> wrap_messenger(nb::object messenger);

}  // namespace seqweave
