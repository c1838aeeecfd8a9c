#include "base/fail.hpp"
#include "machine/position.hpp"

namespace seqweave::machine {

Position ask_cuda(int ordinal) {
  fail<DeviceError>("device is cuda:{}, but this build of seqweave has no CUDA", ordinal);
}

bool can_access_peer(int /*ordinal*/, int /*peer_ordinal*/) { return false; }

}  // namespace seqweave::machine
