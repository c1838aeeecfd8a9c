#pragma once

#include <filesystem>

namespace seqweave::transport {

constexpr const char* kNcclFile = "libnccl.so.2";

/// As NCCL counts: 22809 is 2.28.9. It is 0 if the library cannot be loaded from that folder, or
/// without one from the library path. The library stays loaded.
int find_nccl_version(const std::filesystem::path& folder = {});

}  // namespace seqweave::transport
