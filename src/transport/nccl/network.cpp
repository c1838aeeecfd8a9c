#include "transport/network.hpp"

#include <algorithm>
#include <climits>
#include <future>
#include <mutex>
#include <thread>
#include <utility>

#include "base/hash.hpp"
#include "device/cuda/queue.hpp"
#include "transport/library.hpp"
#include "transport/nccl/version.hpp"
#include "transport/seal.hpp"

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
    const Library library(kNcclFile, "NCCL 2.18 or later");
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
  NcclNetwork(device::Context& context, const Peers& peers) : peers_(peers) {
    communicator_->ordinal = context.properties().device.index;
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
    device::cuda::check(load_seal_kernel(), "loading the kernel that seals messages");
    seals_ = context.allocate((1 + peers.size) * sizeof(std::uint64_t));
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
                std::uint64_t serial, device::Queue& queue) override {
    enqueue(sends, receives, queue);
    exchange_seals(sends, receives, serial, queue);
  }

 private:
  void enqueue(const std::vector<Message>& sends, const std::vector<Message>& receives,
               device::Queue& queue) {
    try {
      communicator_->exchange(sends, receives, queue.stream());
    } catch (const Error&) {
      peers_.await_cause(peers_.reached);
      throw;
    }
  }

  /// Only a number that belongs to this sender and this exchange vouches for rows: an aborted
  /// kernel may pass on stale bytes in place of any message, a seal included.
  static std::uint64_t sound_seal(std::uint64_t serial, int sender) {
    return Hash().add(serial).add(sender).value();
  }

  /// Seals follow in an exchange of their own, since NCCL reads the messages of one in any order.
  void exchange_seals(const std::vector<Message>& sends, const std::vector<Message>& receives,
                      std::uint64_t serial, device::Queue& queue) {
    auto* const words = reinterpret_cast<std::uint64_t*>(seals_.get());
    const auto add = [&](std::vector<Message>& seals, int peer, std::uint64_t* word) {
      const bool is_new = std::ranges::find(seals, peer, &Message::peer) == seals.end();
      if (is_new) {
        seals.push_back({peer, {seals_, reinterpret_cast<std::byte*>(word)}, sizeof(*word)});
      }
      return is_new;
    };
    const auto launch = [&](const Seals& seals) {
      device::cuda::check(launch_seals(seals, device::cuda::stream_of(queue)), "sealing messages");
    };
    outgoing_.clear();
    incoming_.clear();
    for (const Message& sent : sends) {
      add(outgoing_, sent.peer, words);
    }
    Seals arrived = {.released = peers_.released, .received = words + 1};
    for (const Message& received : receives) {
      if (add(incoming_, received.peer, words + 1 + arrived.count)) {
        ++arrived.count;
        arrived.expected_sum += sound_seal(serial, received.peer);
      }
    }
    if (!outgoing_.empty()) {
      launch({.released = peers_.released,
              .outgoing = words,
              .sound = sound_seal(serial, peers_.rank)});
    }
    enqueue(outgoing_, incoming_, queue);
    if (!incoming_.empty()) {
      launch(arrived);
    }
  }

  /// Either way of ending waits for the device and may wait for peers.
  void end(int (*how)(void*)) {
    std::packaged_task<void()> task(
        [how, communicator = communicator_] { communicator->end(how); });
    ended_ = task.get_future();
    std::thread(std::move(task)).detach();
  }

  std::shared_ptr<Communicator> communicator_ = std::make_shared<Communicator>();
  std::future<void> ended_;
  Peers peers_;
  device::Memory seals_;  ///< This rank's, then those received.
  // Kept so that a repeated call allocates nothing.
  std::vector<Message> outgoing_;
  std::vector<Message> incoming_;
};

}  // namespace

std::unique_ptr<MessageNetwork> open_nccl(device::Context& context, const Peers& peers) {
  return std::make_unique<NcclNetwork>(context, peers);
}

}  // namespace seqweave::transport
