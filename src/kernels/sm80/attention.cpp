#include "base/fail.hpp"
#include "kernels/backends.hpp"

namespace seqweave::kernels {

std::unique_ptr<AttentionKernel> make_sm80_attention(device::Context& /*context*/) {
  fail("kernel is 'sm80', which this build does not have");
}

}  // namespace seqweave::kernels
