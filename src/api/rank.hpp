#pragma once

#include <unistd.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "api/arguments.hpp"
#include "api/plan_cache.hpp"
#include "api/strategist.hpp"
#include "runtime/executor.hpp"
#include "seqweave/group.hpp"

namespace seqweave {

/// What stands behind a Group: it checks a call, agrees on it, plans it and has it run.
class Rank {
 public:
  /// Collective. Without a share, a rank has its GPU to itself, and CPU ranks divide their cores.
  /// `events` is as in the membership.
  Rank(const Bootstrap& bootstrap, Device device, std::optional<device::Share> share,
       const GroupOptions& options, std::shared_ptr<runtime::TransferEvents> events = nullptr);
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;
  ~Rank();

  /// Collective. `text` is null if there is none.
  void attend(const Operands& operands, const Operands* text, const GroupAttentionOptions& options);
  /// Collective.
  MaskRows predict(const Operands& operands, const GroupAttentionOptions& options,
                   const RowAllocator& allocate);
  /// Collective.
  std::vector<std::int64_t> all_gather(std::int64_t value);
  /// Collective.
  void release_memory();
  void abort(std::string_view reason);
  void close();

  /// Whether this is a fork's copy of a rank that shares memory, threads or a GPU with the
  /// parent's.
  bool is_inherited() const {
    return (size_ > 1 || device_.kind != DeviceKind::Cpu) && owner_ != getpid();
  }

  Stats stats();
  int rank() const { return rank_; }
  int size() const { return size_; }
  Device device() const { return device_; }
  Topology topology() const { return strategist_->topology(); }

 private:
  struct Prepared {
    PlanCache::Entry& entry;
    runtime::Pace pace;
  };

  void refuse_if_stranded() const;
  /// Runs a collective call, and tells the other ranks if it throws.
  template <class Body>
  void collectively(const Body& body);
  /// Agrees on the call, and finds or makes its program: a prediction if it has a predictor.
  Prepared prepare(const Arguments& arguments, const GroupAttentionOptions& options,
                   const device::Queue& caller);
  /// Runs the predictor of `arguments`, and replaces it with the rows that it chose.
  void run_predictor(Arguments& arguments, const GroupAttentionOptions& options,
                     device::Queue& caller, const RowAllocator& allocate);
  Tensor own_mask_rows(const std::array<std::int64_t, 4>& shape);
  void count_bytes();

  int rank_;
  int size_;
  Device device_;
  std::atomic<pid_t> owner_ = getpid();  ///< A forked child takes a CPU rank over by calling it.
  std::mutex mutex_;
  std::unique_ptr<device::Context> context_;  ///< Null once closed.
  std::unique_ptr<runtime::Membership> membership_;
  std::optional<Strategist> strategist_;
  PlanCache cache_;
  std::optional<runtime::Executor> executor_;
  std::optional<Stats> stats_;
  bool bytes_uncounted_ = false;  ///< Whether `stats_` still lacks its bytes.
  device::Memory mask_rows_;      ///< For predictions that a call makes for itself.
  std::int64_t mask_rows_bytes_ = 0;
};

}  // namespace seqweave
