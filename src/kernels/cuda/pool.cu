#include <cuda_fp16.h>

#include "base/arithmetic.hpp"
#include "base/pooling.hpp"
#include "kernels/cuda/prediction.hpp"
#include "kernels/cuda/strided.cuh"

namespace seqweave::kernels::cuda {
namespace {

constexpr int kThreadChannels = 8;

struct PoolTensors {
  Strided tensors[2];
  Strided valid;
  int planes;
  int heads;
  int head_dim;
  bool half;
};

__device__ uint4 load_channels(const Strided& tensor, int batch, int token, int head, int group) {
  if (tensor.unit_bytes == sizeof(uint4)) {
    return *reinterpret_cast<const uint4*>(tensor.at(batch, token, head, group));
  }
  const auto pair = [&](int index) {
    const auto element = [&](int offset) -> std::uint32_t {
      return *reinterpret_cast<const std::uint16_t*>(
          tensor.at(batch, token, head, group * kThreadChannels + 2 * index + offset));
    };
    return element(0) | element(1) << 16U;
  };
  return {pair(0), pair(1), pair(2), pair(3)};
}

/// A thread takes 8 channels of one plane down the rows of a run. Neighbouring threads take the
/// neighbouring channels and heads, which a token holds side by side.
__global__ void __launch_bounds__(kThreads)
    pool(const PoolRun* runs, const __grid_constant__ PoolTensors all, char* arena) {
  const PoolRun run = runs[blockIdx.x];
  const int groups = all.head_dim / kThreadChannels;
  const int plane = (blockIdx.y * kThreads + threadIdx.x) / groups;
  const int group = (blockIdx.y * kThreads + threadIdx.x) % groups;
  if (plane >= all.planes) {
    return;
  }
  const Strided& tensor = all.tensors[run.tensor];
  const int batch = plane / all.heads;
  std::int64_t sums[kThreadChannels] = {};
  std::int64_t count = 0;
#pragma unroll 4
  for (int row = run.first_row; row < run.first_row + run.rows; ++row) {
    const int token = tensor.token(row);
    const uint4 loaded = load_channels(tensor, batch, token, plane % all.heads, group);
    const bool valid = all.valid.data == nullptr || *all.valid.at(batch, token, 0, 0) != 0;
    const std::uint32_t pairs[] = {loaded.x, loaded.y, loaded.z, loaded.w};
    count += valid ? 1 : 0;
#pragma unroll
    for (int channel = 0; channel < kThreadChannels; ++channel) {
      const auto bits = static_cast<std::uint16_t>(pairs[channel / 2] >> (channel % 2 * 16));
      const float value = all.half ? __half2float(__ushort_as_half(bits))
                                   : __uint_as_float(std::uint32_t{bits} << 16U);
      sums[channel] += to_fixed_point(valid ? value : 0);
    }
  }
  auto* const means =
      reinterpret_cast<float*>(arena + run.offset + plane * mean_entry_bytes(all.head_dim));
  auto* const totals =
      reinterpret_cast<std::int64_t*>(arena + run.offset + plane * sum_entry_bytes(all.head_dim));
#pragma unroll
  for (int channel = 0; channel < kThreadChannels; ++channel) {
    if (run.whole != 0) {
      means[group * kThreadChannels + channel] = mean_of(sums[channel], count);
    } else {
      totals[group * kThreadChannels + channel] = sums[channel];
    }
  }
  if (run.whole == 0 && group == 0) {
    totals[all.head_dim] = count;
  }
}

}  // namespace

cudaError_t load_pool_kernel() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, pool);
}

cudaError_t launch_pool(const PoolRun* runs, int count, const RowMemory& memory, int valid_tensor,
                        cudaStream_t stream) {
  const Tensor& first = memory.tensors[0].tensor;
  const PoolTensors all = {{by_vectors(memory.tensors[0]), by_vectors(memory.tensors[1])},
                           by_elements(memory.tensors[valid_tensor]),
                           static_cast<int>(first.batch() * first.heads()),
                           static_cast<int>(first.heads()),
                           static_cast<int>(first.channels()),
                           first.type == ElementType::Float16};
  const dim3 grid(count, ceil_div(all.planes * all.head_dim / kThreadChannels, kThreads));
  pool<<<grid, kThreads, 0, stream>>>(runs, all, reinterpret_cast<char*>(memory.arena));
  return cudaGetLastError();
}

}  // namespace seqweave::kernels::cuda
