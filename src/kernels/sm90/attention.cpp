#include "base/fail.hpp"
#include "kernels/backends.hpp"

namespace seqweave::kernels {

std::unique_ptr<AttentionKernel> make_sm90_attention(device::Context& /*context*/) {
  fail("kernel is 'sm90', which this build does not have");
}

}  // namespace seqweave::kernels
