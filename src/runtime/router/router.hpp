#pragma once

#include <string>

#include "runtime/router/orders.hpp"
#include "runtime/router/process.hpp"
#include "runtime/workspace.hpp"

namespace seqweave::runtime {

/// The program's send and receive lanes, for `Program::job`.
std::vector<std::byte> encode_job(const Program& program, const Gating& gating);

/// A rank's side of its router: the process that issues the copies of calls with gates, and of
/// all calls if the fabric has routers.
///
/// Copy engines take their orders from the host, so some thread must wait for the routes that the
/// device chooses. No other thread of the rank's process can: the caller's stream would wait for
/// copies not yet enqueued, and while the caller is in cudaFree or loads a kernel, the driver lets
/// no thread of that process enqueue them.
///
/// No method waits for the device. Those that wait for the router throw as the board's waits do.
class Router {
 public:
  Router(const device::Context& context, Membership& membership, const Workspace& workspace)
      : context_(context), membership_(membership), workspace_(workspace) {}

  /// Hands over an encoded job for that call, and starts the process if need be. The router signals
  /// the send and receive lanes as their queues would, and then `kRouted`.
  void route(std::span<std::byte> job, std::uint64_t call);

  /// Makes the router let go of the workspace. The rank's calls must have ended.
  void close_workspace();

  bool has_started() const { return static_cast<bool>(process_.socket()); }

  /// Empty unless the process has ended. For any thread.
  std::string fault();

 private:
  void start();
  void open(std::vector<Handles> handles, std::string_view purpose);
  void send(std::span<const std::byte> order);
  void await(const std::function<bool()>& finished, std::string_view purpose);

  const device::Context& context_;
  Membership& membership_;
  const Workspace& workspace_;
  RouterProcess process_;
  std::uint64_t openings_ = 0;
  bool holds_workspace_ = false;
};

}  // namespace seqweave::runtime
