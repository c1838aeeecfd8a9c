#include "runtime/router/routing.hpp"

#include "base/log.hpp"

namespace seqweave::runtime {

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

}  // namespace seqweave::runtime
