#include "device/trace.hpp"

#include <nvtx3/nvToolsExt.h>

namespace seqweave::device {
namespace {

nvtxDomainHandle_t domain() {
  static auto* const handle = nvtxDomainCreateA("seqweave");
  return handle;
}

}  // namespace

void TraceRange::push(const char* name) {
  nvtxEventAttributes_t attributes{};
  attributes.version = NVTX_VERSION;
  attributes.size = sizeof(attributes);
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = name;
  nvtxDomainRangePushEx(domain(), &attributes);
}

void TraceRange::pop() { nvtxDomainRangePop(domain()); }

}  // namespace seqweave::device
