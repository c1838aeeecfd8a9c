#include "device/cuda/driver.hpp"

#include "base/fail.hpp"

namespace seqweave::device::cuda {
namespace {

template <class Function>
void fetch(Function& function, const char* name, unsigned version) {
  void* address = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &address, version, cudaEnableDefault, nullptr),
        "loading the CUDA driver");
  if (address == nullptr) {
    fail<DeviceError>("the CUDA driver lacks {}; expected a driver for CUDA {}.{} or later", name,
                      version / 1000, version % 1000 / 10);
  }
  function = reinterpret_cast<Function>(address);
}

Driver load_driver() {
  Driver loaded{};
  fetch(loaded.error_string, "cuGetErrorString", 6000);
  fetch(loaded.get_device, "cuDeviceGet", 2000);
  fetch(loaded.current_context, "cuCtxGetCurrent", 4000);
  fetch(loaded.set_current_context, "cuCtxSetCurrent", 4000);
  fetch(loaded.stream_memory_operations, "cuStreamBatchMemOp", 11070);
  fetch(loaded.encode_tensor_map, "cuTensorMapEncodeTiled", 12000);
  fetch(loaded.device_resource, "cuDeviceGetDevResource", 12040);
  fetch(loaded.split_multiprocessors, "cuDevSmResourceSplitByCount", 12040);
  fetch(loaded.describe_resources, "cuDevResourceGenerateDesc", 12040);
  fetch(loaded.create_green_context, "cuGreenCtxCreate", 12040);
  fetch(loaded.destroy_green_context, "cuGreenCtxDestroy", 12040);
  fetch(loaded.green_context_resource, "cuGreenCtxGetDevResource", 12040);
  fetch(loaded.create_green_stream, "cuGreenCtxStreamCreate", 12050);
  fetch(loaded.stream_green_context, "cuStreamGetGreenCtx", 12040);
  int version = 0;
  check(cudaDriverGetVersion(&version), "asking for the CUDA driver's version");
  if (version >= 12080) {
    fetch(loaded.copy_batch, "cuMemcpyBatchAsync", 12080);
    fetch(loaded.copy_strided_batch, "cuMemcpy3DBatchAsync", 12080);
  }
  return loaded;
}

}  // namespace

const Driver& driver() {
  static const Driver loaded = load_driver();
  return loaded;
}

Guard activate(int ordinal) {
  // A thread that has not chosen a device reports device 0. Going back to that would create a
  // context there, so only a context that was really current is restored.
  CUcontext previous = nullptr;
  driver().current_context(&previous);
  check(cudaSetDevice(ordinal), "selecting the GPU");
  return {previous, [](CUcontext context) {
            if (context != nullptr) {
              driver().set_current_context(context);
            }
          }};
}

void check(cudaError_t status, const char* action) {
  if (status != cudaSuccess) {
    // Clears the error, which the next launch would otherwise report as its own.
    cudaGetLastError();
    fail<DeviceError>("CUDA failed while {}: {}", action, cudaGetErrorString(status));
  }
}

void check(CUresult status, const char* action) {
  if (status != CUDA_SUCCESS) {
    const char* text = nullptr;
    driver().error_string(status, &text);
    fail<DeviceError>("CUDA failed while {}: {}", action, text != nullptr ? text : "unknown error");
  }
}

}  // namespace seqweave::device::cuda
