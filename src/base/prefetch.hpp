#pragma once

#include <cstddef>
#include <span>

namespace seqweave {

/// Starts to load an object of up to two cache lines, without waiting for it. Null is allowed.
template <class Object>
void prefetch(const Object* object) {
  if (object != nullptr) {
    const auto bytes = std::as_bytes(std::span(object, 1));
    __builtin_prefetch(&bytes.front());
    __builtin_prefetch(&bytes.back());
  }
}

}  // namespace seqweave
