#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "api/plan_cache.hpp"
#include "runtime/executor.hpp"
#include "seqweave/group.hpp"

namespace seqweave {

/// What stands behind a Group: it checks a call, agrees on it, plans it and has it run.
class Rank {
 public:
  /// Collective.
  Rank(const Bootstrap& bootstrap, Device device, device::Share share, const GroupOptions& options);
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;
  ~Rank();

  /// Collective. `text` is null if there is none.
  void attend(const Operands& operands, const Operands* text, const GroupAttentionOptions& options);
  /// Collective.
  void release_memory();
  void abort(std::string_view reason);
  void close();

  Stats stats() const;
  int rank() const { return rank_; }
  int size() const { return size_; }
  Device device() const { return device_; }

 private:
  /// Runs a collective call, and tells the other ranks if it throws.
  template <class Body>
  void collectively(const Body& body);
  void report(std::string_view reason);

  int rank_;
  int size_;
  Device device_;
  mutable std::mutex mutex_;
  std::unique_ptr<device::Context> context_;  ///< Null once closed.
  std::optional<runtime::Membership> membership_;
  PlanCache cache_;
  std::optional<runtime::Executor> executor_;
  std::optional<Stats> stats_;
};

}  // namespace seqweave
