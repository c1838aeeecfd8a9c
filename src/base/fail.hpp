#pragma once

#include <fmt/format.h>

#include <utility>

#include "seqweave/error.hpp"

namespace seqweave {

/// Throws an `Exception` with a formatted message.
template <class Exception = ArgumentError, class... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> message, Arguments&&... arguments) {
  throw Exception(fmt::format(message, std::forward<Arguments>(arguments)...));
}

}  // namespace seqweave
