#pragma once

#include <cstddef>
#include <cstdint>

#include "transport/network.hpp"

namespace seqweave::transport::nvshmem {

/// The entry points of NVSHMEM 3's host library. It ends the process on many errors, so callers
/// check what they can beforehand.
struct Functions {
  static constexpr int kSignalSet = 9;
  static constexpr int kAtLeast = 5;

  int (*status)();
  int (*unique_id)(UniqueId*);
  int (*set_id)(int rank, int ranks, const UniqueId*, void* attributes);
  int (*init)(unsigned flags, void* attributes);
  int (*rank)();
  int (*ranks)();
  void* (*allocate)(std::size_t alignment, std::size_t bytes);
  void (*free)(void*);
  void* (*mapped)(const void*, int peer);
  void (*put)(void* to, const void* from, std::size_t bytes, int peer, void* stream);
  void (*quiet)(void* stream);
  void (*put_and_signal)(void* to, const void* from, std::size_t bytes, std::uint64_t* counter,
                         std::uint64_t value, int operation, int peer, void* stream);
  void (*wait)(std::uint64_t*, int comparison, std::uint64_t value, void* stream);
};

const Functions& library();

/// Collective. Starts NVSHMEM, or checks that what is running numbers the ranks as the group does.
/// It then runs until the process ends.
void start(int ordinal, const Peers& peers);

/// Whether several ranks take turns on one GPU, where NVSHMEM's own wait ends the process.
bool shares_a_gpu();

}  // namespace seqweave::transport::nvshmem
