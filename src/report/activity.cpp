#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "report/data.hpp"

namespace seqweave::report {

using plan::Lane;
using plan::Space;

Activity activity_of(const plan::Operation& operation, const Shape& shape) {
  const auto* copy = std::get_if<plan::Copy>(&operation.action);
  if (std::holds_alternative<plan::Attend>(operation.action)) {
    return {Activity::Attend, "attend"};
  }
  if (const auto* code = std::get_if<plan::Code>(&operation.action)) {
    return {Activity::Rearrange, code->encodes() ? "encode" : "decode"};
  }
  if (copy == nullptr) {
    const bool merges = std::holds_alternative<plan::Merge>(operation.action);
    return {Activity::Rearrange, merges ? "merge" : "find centres"};
  }
  const std::int64_t bytes = copied_bytes(shape, *copy);
  const plan::CopyRun& first = copy->runs.front();
  if (operation.lane == Lane::Compute) {
    return {Activity::Rearrange, is_tensor(first.from.space()) ? "pack" : "unpack", bytes};
  }
  if (copy->batch >= 0) {
    return {Activity::Network, first.to.space() == Space::Wire ? "send" : "receive", bytes};
  }
  if (first.from.space() == Space::Staging) {
    return {Activity::Receive, "copy from the host", bytes};
  }
  if (first.to.space() == Space::Staging) {
    return {Activity::Send, "copy to the host", bytes};
  }
  if (operation.lane == Lane::Network) {
    return {Activity::Network, "write to other nodes", bytes};
  }
  return {Activity::Send, fmt::format("write to rank {}", first.to.rank()), bytes};
}

const char* lane_name(Lane lane) {
  constexpr std::array<const char*, plan::kLanes> kNames = {"compute", "send", "receive",
                                                            "network"};
  return kNames.at(static_cast<std::size_t>(lane));
}

std::vector<std::int64_t> traffic_matrix(const plan::Plan& plan) {
  std::vector<std::int64_t> bytes(static_cast<std::size_t>(plan.ranks()) * plan.ranks());
  for (const plan::Operation& operation : plan.operations) {
    if (const auto* copy = std::get_if<plan::Copy>(&operation.action)) {
      for (const plan::CopyRun& run : copy->runs) {
        if (run.from.rank() != run.to.rank()) {
          bytes[run.from.rank() * plan.ranks() + run.to.rank()] +=
              run.rows * row_bytes(plan.shape, run.kind);
        }
      }
    }
  }
  return bytes;
}

}  // namespace seqweave::report
