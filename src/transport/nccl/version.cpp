#include "transport/nccl/version.hpp"

#include "transport/library.hpp"

namespace seqweave::transport {

int find_nccl_version(const std::filesystem::path& folder) {
  int version = 0;
  try {
    const std::filesystem::path file = folder / kNcclFile;
    int (*get_version)(int*) = nullptr;
    Library(file.c_str(), "NCCL").fetch(get_version, "ncclGetVersion");
    get_version(&version);
  } catch (const DeviceError&) {
    // Whoever goes on to use the library reports this.
    return 0;
  }
  return version;
}

}  // namespace seqweave::transport
