// Stands in for this folder in a build without CUDA.

#include "base/fail.hpp"
#include "device/backends.hpp"
#include "device/trace.hpp"

namespace seqweave::device {

int cuda_device_count() { return 0; }

std::unique_ptr<Context> open_cuda_context(int ordinal, Share /*share*/) {
  fail("device is cuda:{}, but seqweave was built without CUDA; build it again with nvcc on PATH",
       ordinal);
}

void TraceRange::push(const char* /*name*/) {}
void TraceRange::pop() {}

}  // namespace seqweave::device
