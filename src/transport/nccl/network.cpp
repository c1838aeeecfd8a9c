#include "transport/network.hpp"

#include <climits>
#include <future>
#include <mutex>
#include <thread>
#include <utility>

#include "device/cuda/driver.hpp"
#include "transport/library.hpp"

namespace seqweave::transport {
namespace {

using namespace std::chrono_literals;

/// NCCL's kernels get this many blocks, each on a multiprocessor that attention leaves free.
constexpr int kBlocks = 4;

/// ncclConfig_t as of NCCL 2.18. Later releases accept it, and default the fields that it lacks.
struct Config {
  std::size_t size = sizeof(Config);
  unsigned magic = 0xCAFEBEEF;
  unsigned version = 21801;
  int blocking = 1;
  int cluster_size = 0;  ///< The free multiprocessors need not be neighbours.
  int least_blocks = 1;
  int most_blocks = kBlocks;
  const char* network = nullptr;
  int split_share = INT_MIN;
};

struct Nccl {
  static constexpr int kUint8 = 1;

  int (*unique_id)(UniqueId*);
  int (*init)(void** communicator, int ranks, UniqueId id, int rank, Config*);
  int (*destroy)(void* communicator);
  int (*abort)(void* communicator);
  int (*group_start)();
  int (*group_end)();
  int (*send)(const void*, std::size_t, int type, int peer, void* communicator, void* stream);
  int (*receive)(void*, std::size_t, int type, int peer, void* communicator, void* stream);
  const char* (*error_string)(int);
  const char* (*last_error)(void* communicator);
};

const Nccl& nccl() {
  static const Nccl loaded = [] {
    const Library library("libnccl.so.2", "NCCL 2.18 or later");
    Nccl functions{};
    library.fetch(functions.unique_id, "ncclGetUniqueId");
    library.fetch(functions.init, "ncclCommInitRankConfig");
    library.fetch(functions.destroy, "ncclCommDestroy");
    library.fetch(functions.abort, "ncclCommAbort");
    library.fetch(functions.group_start, "ncclGroupStart");
    library.fetch(functions.group_end, "ncclGroupEnd");
    library.fetch(functions.send, "ncclSend");
    library.fetch(functions.receive, "ncclRecv");
    library.fetch(functions.error_string, "ncclGetErrorString");
    library.fetch(functions.last_error, "ncclGetLastError");
    return functions;
  }();
  return loaded;
}

void check(int status, std::string_view action) {
  if (status != 0) {
    fail<DeviceError>("NCCL failed while {}: {}. {}", action, nccl().error_string(status),
                      nccl().last_error(nullptr));
  }
}

/// Shared with the threads that open and end it, which may outlive the network.
struct Communicator {
  int ordinal = 0;
  std::timed_mutex mutex;
  void* handle = nullptr;  ///< Null once it has been ended.

  void exchange(const std::vector<Message>& sends, const std::vector<Message>& receives,
                void* stream) {
    const std::scoped_lock lock(mutex);
    if (handle == nullptr) {
      fail<GroupError>("the group has failed, and its NCCL communicator was aborted");
    }
    int status = nccl().group_start();
    for (const Message& sent : sends) {
      status = std::max(status, nccl().send(sent.data.get(), sent.bytes, Nccl::kUint8, sent.peer,
                                            handle, stream));
    }
    for (const Message& received : receives) {
      status = std::max(status, nccl().receive(received.data.get(), received.bytes, Nccl::kUint8,
                                               received.peer, handle, stream));
    }
    check(std::max(status, nccl().group_end()), "enqueuing messages");
  }

  /// NCCL connects a pair at its first message, and blocks the host until the peer does so too.
  void connect(const std::vector<int>& peers) {
    constexpr std::size_t kBytes = 256;
    void* data = nullptr;
    device::cuda::check(cudaMalloc(&data, kBytes * (peers.size() + 1)), "allocating for NCCL");
    const device::Memory memory(static_cast<std::byte*>(data), cudaFree);
    std::vector<Message> sends;
    std::vector<Message> receives;
    for (const int peer : peers) {
      sends.push_back({peer, memory, kBytes});
      receives.push_back({peer, {memory, memory.get() + kBytes * sends.size()}, kBytes});
    }
    exchange(sends, receives, cudaStreamPerThread);
    device::cuda::check(cudaStreamSynchronize(cudaStreamPerThread), "greeting over NCCL");
  }

  void end(int (*how)(void*)) {
    // A thread that is stuck in `exchange` is freed by aborting under it.
    const std::unique_lock lock(mutex, 1s);
    if (void* const ending = std::exchange(handle, nullptr)) {
      cudaSetDevice(ordinal);
      how(ending);
    }
  }
};

class NcclNetwork final : public MessageNetwork {
 public:
  NcclNetwork(int ordinal, const Peers& peers) {
    communicator_->ordinal = ordinal;
    UniqueId id{};
    const Nccl& library = nccl();
    if (peers.rank == 0) {
      check(library.unique_id(&id), "making its id");
    }
    id = peers.broadcast(id);
    peers.supervise(
        [id, communicator = communicator_, rank = peers.rank, size = peers.size,
         reached = peers.reached] {
          device::cuda::check(cudaSetDevice(communicator->ordinal), "selecting the GPU");
          Config config;
          check(nccl().init(&communicator->handle, size, id, rank, &config), "starting");
          communicator->connect(reached);
        },
        "start NCCL");
  }

  NcclNetwork(const NcclNetwork&) = delete;
  NcclNetwork& operator=(const NcclNetwork&) = delete;

  ~NcclNetwork() override {
    if (!ended_.valid()) {
      end(nccl().destroy);
    }
    ended_.wait_for(5s);
  }

  std::string name() const override { return "nccl"; }
  int processors() const override { return kBlocks; }
  void abandon() override { end(nccl().abort); }

  void exchange(const std::vector<Message>& sends, const std::vector<Message>& receives,
                device::Queue& queue) override {
    communicator_->exchange(sends, receives, queue.stream());
  }

 private:
  /// Either way of ending waits for the device and may wait for peers.
  void end(int (*how)(void*)) {
    std::packaged_task<void()> task(
        [how, communicator = communicator_] { communicator->end(how); });
    ended_ = task.get_future();
    std::thread(std::move(task)).detach();
  }

  std::shared_ptr<Communicator> communicator_ = std::make_shared<Communicator>();
  std::future<void> ended_;
};

}  // namespace

std::unique_ptr<MessageNetwork> open_nccl(device::Context& context, const Peers& peers) {
  return std::make_unique<NcclNetwork>(context.properties().device.index, peers);
}

}  // namespace seqweave::transport
