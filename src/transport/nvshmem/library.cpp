#include "transport/nvshmem/library.hpp"

#include <unistd.h>

#include <cstring>

#include "device/cuda/driver.hpp"
#include "transport/library.hpp"
#include "transport/shm_folder.hpp"

namespace seqweave::transport::nvshmem {
namespace {

constexpr int kInitialised = 2;
constexpr int kSharingWithoutMps = 3;

/// NVSHMEM's structs begin with a revision and their size.
constexpr int version_of(int bytes) { return (1 << 16) + bytes; }

/// nvshmemx_init_attr_t, with its nested structs written out. This is revision 1, which later
/// releases accept too. Revision 2 would make them read a GPU's index from the reserved bytes.
struct Attributes {
  int version = version_of(144);
  void* mpi_communicator = nullptr;
  int arguments_version = version_of(128);
  alignas(8) int id_arguments_version = version_of(24);
  const UniqueId* id = nullptr;
  int rank = -1;
  int ranks = -1;
  std::array<std::byte, 96> reserved{};
};
static_assert(sizeof(Attributes) == 144);

void check(int status, std::string_view action) {
  if (status != 0) {
    fail<DeviceError>("NVSHMEM failed with status {} while {}; NVSHMEM_DEBUG=INFO shows why",
                      status, action);
  }
}

/// Ranks that share a GPU meet in a file of NVSHMEM's, and share events through files of the
/// driver's. Neither is removed when a process is killed, and a mapping outlives its file's name.
void unlink_new_files(const std::set<std::string>& mapped_before) {
  for (const std::string& path : mapped_shm_files()) {
    // Other threads may have mapped files of their own meanwhile.
    if (!mapped_before.contains(path) &&
        (path.starts_with(kNvshmemSharingFiles) || path.starts_with("/dev/shm/cuda.shm."))) {
      unlink(path.c_str());
    }
  }
}

}  // namespace

const Functions& library() {
  static const Functions loaded = [] {
    const Library file("libnvshmem_host.so.3", "NVSHMEM 3");
    Functions functions{};
    file.fetch(functions.status, "nvshmemx_init_status");
    file.fetch(functions.unique_id, "nvshmemx_get_uniqueid");
    file.fetch(functions.set_id, "nvshmemx_set_attr_uniqueid_args");
    file.fetch(functions.init, "nvshmemx_hostlib_init_attr");
    file.fetch(functions.rank, "nvshmem_my_pe");
    file.fetch(functions.ranks, "nvshmem_n_pes");
    file.fetch(functions.allocate, "nvshmem_align");
    file.fetch(functions.free, "nvshmem_free");
    file.fetch(functions.mapped, "nvshmem_ptr");
    file.fetch(functions.put, "nvshmemx_putmem_nbi_on_stream");
    file.fetch(functions.quiet, "nvshmemx_quiet_on_stream");
    file.fetch(functions.put_and_signal, "nvshmemx_putmem_signal_on_stream");
    file.fetch(functions.wait, "nvshmemx_signal_wait_until_on_stream");
    return functions;
  }();
  return loaded;
}

void start(int ordinal, const Peers& peers) {
  const Functions& functions = library();
  const bool running = functions.status() >= kInitialised;
  if (running && (functions.rank() != peers.rank || functions.ranks() != peers.size)) {
    fail(
        "transport is 'nvshmem', but NVSHMEM already runs in this process as PE {} of {}, and a "
        "process can join only one job; expected rank {} of {}, or transport 'nccl'",
        functions.rank(), functions.ranks(), peers.rank, peers.size);
  }
  // An id of zeros tells the others that rank 0 has NVSHMEM running.
  UniqueId id{};
  if (peers.rank == 0 && !running) {
    const int version = version_of(sizeof(id));
    std::memcpy(id.data(), &version, sizeof(version));
    check(functions.unique_id(&id), "making its id");
  }
  id = peers.broadcast(id);
  if (running != (id == UniqueId{})) {
    fail(
        "transport is 'nvshmem', but NVSHMEM already runs on only one of ranks 0 and {}; expected "
        "both or neither, or transport 'nccl'",
        peers.rank);
  }
  peers.broadcast({});
  if (running) {
    return;
  }
  const std::set<std::string> mapped_before = mapped_shm_files();
  peers.supervise(
      [id, ordinal, rank = peers.rank, size = peers.size] {
        constexpr unsigned kWithUniqueId = 1U << 3U;
        device::cuda::check(cudaSetDevice(ordinal), "selecting the GPU");
        Attributes attributes;
        check(library().set_id(rank, size, &id, &attributes), "reading its id");
        check(library().init(kWithUniqueId, &attributes), "starting");
      },
      "start NVSHMEM");
  peers.broadcast({});
  unlink_new_files(mapped_before);
}

bool shares_a_gpu() { return library().status() == kSharingWithoutMps; }

}  // namespace seqweave::transport::nvshmem
