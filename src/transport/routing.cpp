#include "transport/routing.hpp"

#include "base/fail.hpp"
#include "base/log.hpp"

namespace seqweave::transport {

Routing read_routing(int rank, DeviceKind device) {
  const char* const text = std::getenv("SEQWEAVE_ROUTER");
  const std::string_view setting = text != nullptr ? text : "";
  if (setting == "0" || (setting.empty() && device == DeviceKind::Cpu)) {
    return Routing::Never;
  }
  if (setting == "always") {
    return Routing::Always;
  }
  if (!setting.empty() && setting != "1") {
    notify(rank, fmt::format("SEQWEAVE_ROUTER is '{}', which counts as 1; expected 0, 1 or always",
                             setting));
  }
  return Routing::Gated;
}

void check_routing(Routing routing, Choice choice) {
  if (routing == Routing::Always && choice.between == Kind::Nvshmem) {
    fail(
        "transport is '{}', whose memory no router can open, but SEQWEAVE_ROUTER is 'always'; "
        "expected nccl, or that variable unset",
        to_string(choice));
  }
}

}  // namespace seqweave::transport
