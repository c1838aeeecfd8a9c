#pragma once

#include <cstdint>
#include <functional>

namespace seqweave::benchmarks {

/// The most memory that `body`, which starts no thread, holds at once from operator new.
std::int64_t peak_heap_bytes(const std::function<void()>& body);

}  // namespace seqweave::benchmarks
