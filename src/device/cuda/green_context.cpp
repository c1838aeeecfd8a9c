#include "device/cuda/green_context.hpp"

#include "base/fail.hpp"

namespace seqweave::device::cuda {
namespace {

/// The largest equal parts of which the driver can make `count`; it rounds sizes up to its own
/// granularity, which differs between architectures.
std::vector<CUdevResource> split(const CUdevResource& whole, unsigned count) {
  std::vector<CUdevResource> parts(count);
  for (unsigned size = whole.sm.smCount / count; size > 0; --size) {
    unsigned made = count;
    // No kernel here needs clusters, so parts need not follow the cluster boundaries.
    const CUresult status =
        driver().split_multiprocessors(parts.data(), &made, &whole, nullptr,
                                       CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING, size);
    if (status == CUDA_SUCCESS && made == count) {
      return parts;
    }
  }
  fail("devices names one GPU {} times, but its {} multiprocessors do not divide so finely", count,
       whole.sm.smCount);
}

}  // namespace

GreenContext make_green_context(int ordinal, Share share) {
  const char* const action = "dividing the GPU between ranks";
  CUdevice device = 0;
  check(driver().get_device(&device, ordinal), action);
  CUdevResource whole{};
  check(driver().device_resource(device, &whole, CU_DEV_RESOURCE_TYPE_SM), action);
  std::vector<CUdevResource> parts = split(whole, share.count);
  CUdevResourceDesc description = nullptr;
  check(driver().describe_resources(&description, &parts.at(share.index), 1), action);
  CUgreenCtx context = nullptr;
  check(driver().create_green_context(&context, description, device, CU_GREEN_CTX_DEFAULT_STREAM),
        action);
  return {context, driver().destroy_green_context};
}

}  // namespace seqweave::device::cuda
