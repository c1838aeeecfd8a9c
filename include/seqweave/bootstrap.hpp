#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace seqweave {

struct Message {
  int peer = 0;
  std::shared_ptr<std::byte> data;  ///< Keep a copy for as long as the transfer may touch it.
  std::size_t bytes = 0;
};

/// Carries rows in host memory between nodes, by matched sends and receives such as MPI's.
/// The messages of a pair of ranks match in the order in which they are started.
class Messenger {
 public:
  virtual ~Messenger() = default;

  /// What `Stats::transport` calls it.
  virtual std::string name() const = 0;

  /// Starts all the transfers, without waiting for any. The previous ones have finished.
  virtual void start(const std::vector<Message>& sends, const std::vector<Message>& receives) = 0;

  /// Whether they have all finished, after waiting at most `patience`. Throws a GroupError if
  /// one has failed.
  virtual bool wait(std::chrono::duration<double> patience) = 0;
};

/// How the ranks of a group first meet: any all-gather of bytes, such as MPI's or
/// torch.distributed's. It is used only while the group is being made.
struct Bootstrap {
  int rank = 0;
  int size = 1;
  /// Returns every rank's bytes, joined in rank order. All ranks pass the same number.
  std::function<std::vector<std::byte>(std::span<const std::byte>)> all_gather;
  /// Collective. Called only on several nodes: for CPU ranks, which need it, and for GPU ranks
  /// whose /dev/shm is too small for NCCL.
  std::function<std::unique_ptr<Messenger>()> connect;
};

}  // namespace seqweave
