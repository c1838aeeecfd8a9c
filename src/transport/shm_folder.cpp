#include "transport/shm_folder.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <fstream>
#include <limits>

namespace seqweave::transport {

ShmFolder ShmFolder::inspect() {
  struct stat folder{};
  struct statvfs space{};
  if (stat("/dev/shm", &folder) != 0 || statvfs("/dev/shm", &space) != 0) {
    return {};
  }
  // A tmpfs without a limit reports no blocks.
  return {folder.st_dev, space.f_blocks == 0 ? std::numeric_limits<std::uint64_t>::max()
                                             : space.f_bavail * space.f_frsize};
}

std::string ShmFolder::nccl_shortage(std::int64_t ranks, int version) const {
  // The queue of NCCL's proxy thread, whose size is compiled in. No setting moves it elsewhere.
  const std::uint64_t bytes_per_rank = version < 23200 ? 34'300'000 : 73'200'000;
  const std::uint64_t needed_bytes = bytes_per_rank * ranks;
  if (needed_bytes <= free_bytes) {
    return {};
  }
  return fmt::format(
      "NCCL needs {} MiB of /dev/shm for {} rank{}, and {} MiB are free; enlarge it, as with "
      "docker run --shm-size=1g",
      (needed_bytes >> 20U) + 1, ranks, ranks == 1 ? "" : "s", free_bytes >> 20U);
}

std::set<std::string> mapped_shm_files() {
  std::set<std::string> paths;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    const std::string path = line.substr(std::min(line.find('/'), line.size()));
    if (path.starts_with("/dev/shm/") && !path.ends_with(" (deleted)")) {
      paths.insert(path);
    }
  }
  return paths;
}

}  // namespace seqweave::transport
