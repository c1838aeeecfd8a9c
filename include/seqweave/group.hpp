#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "seqweave/attention.hpp"
#include "seqweave/bootstrap.hpp"
#include "seqweave/placement.hpp"

namespace seqweave {

class Rank;

struct GroupOptions {
  /// Or "shm", "ipc" or "staged" within a node; "nccl" or "nvshmem" between nodes, and between all
  /// ranks of a group that has one node; or one of each, as in "staged+nccl".
  std::string transport = "auto";
  std::string kernel = "auto";  ///< Or "sm90", "sm80", "cpu".
  double timeout_seconds = 60;  ///< The longest that a rank waits for another.
  /// Called now and then during a long wait. What it throws ends the call.
  std::function<void()> on_wait;
  /// What plans are timed on to choose among them, the same on every rank. Detected by default.
  std::optional<Topology> topology;
  /// Called on rank 0 after a call that made a plan, if fewer ranks would be faster. That is said
  /// once for each size of the tensors.
  std::function<void(const std::string&)> on_warning;
  /// By default a node is a host. With this on every rank, those with equal labels form one.
  std::optional<std::int64_t> node;
};

struct GroupAttentionOptions : AttentionOptions {
  /// Without one, the ranks hold consecutive runs of tokens in rank order, of any sizes.
  std::optional<Placement> placement;
  /// Or "ring", "ulysses", "demand", "hybrid", "usp", "topology", "torus".
  std::string strategy = "auto";
  bool overlap = true;  ///< Turn off to measure what overlapping transfers and kernels gains.
  /// For "usp", "topology" and "torus" only. Their product is the number of ranks, so one is
  /// enough; without either, the mesh follows the nodes and the heads.
  std::optional<int> ulysses_degree;
  std::optional<int> ring_degree;
  /// "fp8" sends queries, keys and values as 8-bit floats, which loses precision.
  std::optional<std::string> wire;
  /// For a call with a static mask or none, which `stats` is to pass over.
  bool keep_stats = false;
};

/// Given [batch, rows, heads, key blocks].
using RowAllocator = std::function<Tensor(const std::array<std::int64_t, 4>& shape)>;

/// About one rank's part in a call.
struct Stats {
  std::string strategy;
  std::string transport;  ///< Joined by "+" where pairs of ranks differ.
  std::string kernel;
  std::int64_t bytes_sent = 0;
  std::int64_t bytes_received = 0;
  std::int64_t workspace_bytes = 0;  ///< The arena on the rank's device.
  std::int64_t staging_bytes = 0;    ///< Pinned host memory.
  std::int64_t flops = 0;            ///< Over the query-key pairs that a static mask keeps.
};

/// One rank of a group. A collective method must be called by every rank, in the same
/// order. When a call throws on one rank, the others throw too, and the group refuses more calls.
/// In a forked child its calls throw and `close` does nothing. But on the CPUs of one node, a rank
/// goes to whichever process calls it first, and a group of one works in both.
class Group {
 public:
  /// Collective.
  Group(const Bootstrap& bootstrap, Device device, const GroupOptions& options = {});

  /// In place of the constructor, on a rank that cannot join. The others then throw with `reason`.
  static void decline(const Bootstrap& bootstrap, const std::string& reason);

  /// One rank for each device, each to be called from its own thread. A GPU that is named several
  /// times has its multiprocessors divided between those ranks. `nodes`, a label for each rank,
  /// gives them the plans of several nodes; their bytes still go through memory.
  static std::vector<Group> local(const std::vector<Device>& devices,
                                  const GroupOptions& options = {},
                                  const std::vector<std::int64_t>& nodes = {});

  Group(Group&&) noexcept;
  Group& operator=(Group&&) noexcept;
  ~Group();

  /// Collective. Gives this rank's tokens the rows that one device would compute. On a GPU it
  /// returns once every rank has enqueued its work.
  void attention(const Operands& operands, const GroupAttentionOptions& options = {});

  /// Collective. `text` is the same on every rank, dense both ways and outside the mask; every
  /// rank gets all of its output.
  void joint_attention(const Operands& operands, const Operands& text,
                       const GroupAttentionOptions& options = {});

  /// Collective, and only enqueues. Makes this rank's rows of the mask that `options.dynamic_mask`,
  /// a Predictor, would choose inside a call. `allocate` returns the bool tensor for them. They
  /// serve only calls with the same placement.
  MaskRows predict(const Tensor& query, const Tensor& key, const std::optional<Tensor>& valid,
                   const GroupAttentionOptions& options, const RowAllocator& allocate);

  /// Collective, on the host alone. Every rank's `value`, such as its number of tokens.
  std::vector<std::int64_t> all_gather(std::int64_t value);

  /// Of the last call of `attention` or `joint_attention`.
  Stats stats() const;
  int rank() const;
  int size() const;
  Device device() const;
  /// As detected, unless the options gave one.
  Topology topology() const;

  /// Collective. Frees the workspace and the cached plans; later calls make them again.
  void release_memory();

  /// Tells the other ranks that this one cannot make its next call.
  void abort(const std::string& reason);

  /// Waits for this rank's enqueued work and frees everything. The destructor does so too.
  void close();

 private:
  explicit Group(std::unique_ptr<Rank> rank);

  std::unique_ptr<Rank> rank_;
};

}  // namespace seqweave
