#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>

// seqweave keeps nothing in /dev/shm, but NCCL and NVSHMEM do.

namespace seqweave::transport {

/// NVSHMEM makes files whose paths begin so, and end in a number, for ranks that share a GPU.
constexpr std::string_view kNvshmemSharingFiles = "/dev/shm/mps_shm_";

/// This process's /dev/shm. Plain data.
struct ShmFolder {
  std::uint64_t file_system = 0;  ///< Tells the folders of one machine apart.
  std::uint64_t free_bytes = 0;

  static ShmFolder inspect();

  /// Why NCCL cannot run that many ranks in it, and the cure; empty if it can. `version` is as
  /// `find_nccl_version` gives it.
  std::string nccl_shortage(std::int64_t ranks, int version) const;
};

/// The paths of the files in /dev/shm that this process has mapped, and that still have a name.
std::set<std::string> mapped_shm_files();

}  // namespace seqweave::transport
