#include "benchmarks/heap.hpp"

#include <malloc.h>

#include <algorithm>
#include <new>

namespace {

thread_local std::int64_t held_bytes = 0;
thread_local std::int64_t peak_bytes = 0;

}  // namespace

void* operator new(std::size_t bytes) {
  void* const memory = malloc(std::max<std::size_t>(bytes, 1));
  if (memory == nullptr) {
    throw std::bad_alloc();
  }
  held_bytes += static_cast<std::int64_t>(malloc_usable_size(memory));
  peak_bytes = std::max(peak_bytes, held_bytes);
  return memory;
}

void operator delete(void* memory) noexcept {
  held_bytes -= static_cast<std::int64_t>(malloc_usable_size(memory));
  free(memory);
}

void operator delete(void* memory, std::size_t /*bytes*/) noexcept { operator delete(memory); }

std::int64_t seqweave::benchmarks::peak_heap_bytes(const std::function<void()>& body) {
  const std::int64_t before = peak_bytes = held_bytes;
  body();
  return peak_bytes - before;
}
