#include "runtime/router/router.hpp"

#include "base/fail.hpp"
#include "base/log.hpp"

namespace seqweave::runtime {

std::vector<std::byte> encode_job(const Program& program, const Gating& gating) {
  orders::Job job{.gating = gating};
  for (const Instruction& instruction : program.instructions) {
    const auto* const lane = std::ranges::find(orders::kRoutedLanes, instruction.lane);
    if (lane != orders::kRoutedLanes.end()) {
      job.lanes[lane - orders::kRoutedLanes.begin()].push_back(
          {instruction.waits.near, std::get<std::vector<Transfer>>(instruction.work),
           instruction.series, instruction.sequence});
    }
  }
  std::vector<std::byte> bytes = orders::encode(std::move(job));
  bytes.shrink_to_fit();
  return bytes;
}

void Router::route(std::span<std::byte> job, std::uint64_t call) {
  if (!has_started()) {
    start();
  }
  if (!holds_workspace_) {
    open(workspace_.handles(), "have its router open the workspace");
  }
  orders::set_call(job, call);
  send(job);
}

void Router::close_workspace() {
  if (holds_workspace_) {
    open({}, "have its router close the workspace");
  }
}

std::string Router::fault() {
  const std::string ending = process_.ending();
  return ending.empty()
             ? ending
             : fmt::format("the router process of rank {} {}", membership_.board.rank(), ending);
}

void Router::start() {
  const Board& board = membership_.board;
  const device::Properties& properties = context_.properties();
  process_.start();
  log(board.rank(), "started a router process");
  send(orders::encode(orders::Join{.rank = board.rank(),
                                   .device = properties.device,
                                   .uuid = {properties.uuid.begin(), properties.uuid.end()},
                                   .board = membership_.board_handle,
                                   .processes = board.processes(),
                                   .routes = membership_.fabric.routes}));
}

void Router::open(std::vector<Handles> handles, std::string_view purpose) {
  holds_workspace_ = !handles.empty();
  send(orders::encode(orders::Open{std::move(handles)}));
  ++openings_;
  await([&] { return membership_.board.router_openings() == openings_; }, purpose);
}

void Router::send(std::span<const std::byte> order) {
  std::span<const std::byte> rest = order;
  await(
      [&] {
        rest = rest.subspan(process_.socket().send_some(rest));
        return rest.empty();
      },
      "give its router an order");
}

void Router::await(const std::function<bool()>& finished, std::string_view purpose) {
  const int self = membership_.board.rank();
  membership_.board.await_task(
      [&] {
        if (finished()) {
          return true;
        }
        if (const std::string reason = fault(); !reason.empty()) {
          throw GroupError(reason);
        }
        return false;
      },
      std::span(&self, 1), purpose);
}

}  // namespace seqweave::runtime
