#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/call.hpp"
#include "runtime/network_lane.hpp"
#include "runtime/router/router.hpp"
#include "runtime/watchdog.hpp"
#include "runtime/workspace.hpp"

namespace seqweave::runtime {

/// How far a rank's host may get ahead of the others' while it enqueues a call.
enum class Pace : std::uint8_t {
  /// A queue is told to wait for a near rank's signal only once that has been enqueued. So the
  /// order of submission, over all ranks, is one in which the work can finish, however the streams
  /// of several ranks or groups are mapped onto hardware queues. A lane that the router runs counts
  /// as enqueued once all that it waits for is.
  InStep,
  /// Once all near ranks have begun the call, each enqueues its part in the plan's order without
  /// regard to the others. That is safe only if every rank `has_process_to_itself`.
  Free,
};

/// Runs one rank's programs, on a queue for each lane. Waits across a network are enqueued in the
/// plan's order once all ranks have agreed on the call.
class Executor {
 public:
  /// With `own_compute_queue`, kernels run on a queue of the context rather than on the caller's.
  Executor(device::Context& context, Membership& membership, Kernels kernels,
           bool own_compute_queue);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  /// Whether no other executor of this process has streams that wait for peers.
  static bool has_process_to_itself();

  /// Marks the point in the caller's queue at which the inputs are ready. Ranks of one process may
  /// share that queue, so each must do this before any can `run`.
  void begin(device::Queue& caller);

  /// The processors that a call on that queue would use.
  int processors(const device::Queue& caller) const;
  /// Only this executor may run the program.
  Program compile(const Problem& problem, const plan::Plan& plan, const device::Queue& caller);

  /// Collective. Enqueues the program, and makes the caller's queue wait for its end. If the
  /// program has gates and the rank can have no router, the host first waits until every near
  /// rank's queue has reached the call. Such a program stays in step, as does any on the
  /// CPU or with transfer events.
  void run(Program& program, const Call& call, device::Queue& caller, Pace pace = Pace::InStep);

  /// Collective.
  void release_workspace();

  /// Waits until this rank's queues are idle.
  void drain();

  /// After a failure has been reported. Otherwise other ranks' queues would wait until the time-out
  /// for calls that this one has enqueued.
  void release_if_device_failed();

  /// The bytes that the last call that `counts` sent and received. Waits until every near rank has
  /// enqueued it, or finished it if it had gates.
  std::pair<std::int64_t, std::int64_t> bytes_moved() const;

  bool has_started_router() const { return router_ && router_->has_started(); }
  const Workspace& workspace() const { return workspace_; }
  std::string kernel_name() const { return kernels_.attention->name(); }

 private:
  /// The call that `bytes_moved` describes.
  struct Counted {
    std::uint64_t call = 0;
    bool gated = false;
    std::pair<std::int64_t, std::int64_t> network_bytes;
  };

  bool routes(bool has_gates) const {
    return router_ && (has_gates || membership_.fabric.has_routers);
  }
  bool is_routed() const { return routes(gated_); }
  /// Whether the latest call waits for events in place of that counter.
  bool uses_event(int counter) const;
  void vacate_workspace();
  device::Queue& transfer_queue(int lane);
  void open_call(Program& program, device::Queue& compute);
  void share_needs(const Call& call, device::Queue& compute);
  void enqueue(const Program& program, const Call& call, device::Queue& compute);
  void leave_to_router(const Instruction& instruction);
  void wait(device::Queue& queue, const Waits& waits);
  void wait(device::Queue& queue, std::span<const Signal> signals, std::uint64_t base);
  void signal(device::Queue& queue, int counter, std::uint64_t value);

  device::Context& context_;
  Membership& membership_;
  Board& board_;
  Kernels kernels_;
  bool has_neighbours_;  ///< Whether any rows of this rank's node travel through its memory.
  Workspace workspace_;
  Transfers transfers_;
  std::optional<Router> router_;  ///< After the workspace, which it must let go of first.
  std::array<std::unique_ptr<device::Queue>, plan::kLanes - 1> queues_;
  std::optional<NetworkLane> network_;
  std::unique_ptr<device::Event> inputs_ready_;
  std::shared_ptr<device::Event> last_run_;
  std::optional<Watchdog> watchdog_;
  device::Guard counted_in_process_;
  std::uint64_t calls_ = 0;
  bool gated_ = false;        ///< Whether the latest call is.
  Pace pace_ = Pace::InStep;  ///< Of the latest call.
  Counted counted_;
  // Kept between calls so that a repeated call allocates nothing.
  std::vector<Signal> previous_call_;  ///< Of the near ranks.
  std::vector<device::FlagValue> flags_;
  std::vector<device::StridedCopy> uploads_;
  std::vector<Carried> uncounted_;  ///< Takes the bytes of calls that do not count.
};

}  // namespace seqweave::runtime
