#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

#include "device/context.hpp"

namespace seqweave::device::cuda {

/// The driver's entry points, fetched at first use so that nothing links against libcuda.
struct Driver {
  PFN_cuGetErrorString_v6000 error_string;
  PFN_cuDeviceGet_v2000 get_device;
  PFN_cuCtxGetCurrent_v4000 current_context;
  PFN_cuCtxSetCurrent_v4000 set_current_context;
  PFN_cuStreamBatchMemOp_v11070 stream_memory_operations;
  PFN_cuTensorMapEncodeTiled_v12000 encode_tensor_map;
  PFN_cuDeviceGetDevResource_v12040 device_resource;
  PFN_cuDevSmResourceSplitByCount_v12040 split_multiprocessors;
  PFN_cuDevResourceGenerateDesc_v12040 describe_resources;
  PFN_cuGreenCtxCreate_v12040 create_green_context;
  PFN_cuGreenCtxDestroy_v12040 destroy_green_context;
  PFN_cuGreenCtxGetDevResource_v12040 green_context_resource;
  PFN_cuGreenCtxStreamCreate_v12050 create_green_stream;
  PFN_cuStreamGetGreenCtx_v12040 stream_green_context;
  // Null if the driver is older than CUDA 12.8. The runtime's differ between toolkits 12 and 13.
  PFN_cuMemcpyBatchAsync_v12080 copy_batch;
  PFN_cuMemcpy3DBatchAsync_v12080 copy_strided_batch;
};

const Driver& driver();

/// Makes the GPU current on this thread while the guard lives.
[[nodiscard]] Guard activate(int ordinal);

/// Throws a DeviceError that names `action` unless the call succeeded.
void check(cudaError_t status, const char* action);
void check(CUresult status, const char* action);

}  // namespace seqweave::device::cuda
