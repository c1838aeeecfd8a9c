#include "base/arithmetic.hpp"
#include "base/pooling.hpp"
#include "device/cuda/load.cuh"
#include "kernels/cuda/lanes.cuh"
#include "kernels/cuda/prediction.hpp"

namespace seqweave::kernels::cuda {
namespace {

constexpr int kRowsInFlight = 4;
/// The usual heads fill a whole number of such blocks.
constexpr int kPoolThreads = 128;

struct PoolTensors {
  Strided tensors[2];
  Strided valid;
  int planes;
  int heads;
  int head_dim;
  bool half;
};

__device__ uint4 load_elements(const Strided& tensor, const char* first) {
  const auto pair = [&](int index) {
    const auto element = [&](int offset) -> std::uint32_t {
      return *reinterpret_cast<const std::uint16_t*>(first +
                                                     (2 * index + offset) * tensor.unit_stride);
    };
    return element(0) | element(1) << 16U;
  };
  return {pair(0), pair(1), pair(2), pair(3)};
}

template <bool kHalf>
__device__ void add_channels(uint4 loaded, std::int64_t (&sums)[kLaneChannels]) {
  const std::uint32_t pairs[] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
  for (int channel = 0; channel < kLaneChannels; ++channel) {
    const auto bits = static_cast<std::uint16_t>(pairs[channel / 2] >> (channel % 2 * 16));
    sums[channel] += to_fixed_point(widen(bits, kHalf));
  }
}

/// A thread takes 8 channels of one plane down the rows of a run. Neighbouring threads take the
/// neighbouring channels and heads, which a token holds side by side.
__global__ void __launch_bounds__(kPoolThreads)
    pool(const PoolRun* runs, const __grid_constant__ PoolTensors all, char* arena) {
  const PoolRun run = runs[blockIdx.x];
  const int groups = all.head_dim / kLaneChannels;
  const int plane = (blockIdx.y * kPoolThreads + threadIdx.x) / groups;
  const int group = (blockIdx.y * kPoolThreads + threadIdx.x) % groups;
  if (plane >= all.planes) {
    return;
  }
  const Strided& tensor = all.tensors[run.tensor];
  const int batch = plane / all.heads;
  std::int64_t sums[kLaneChannels] = {};
  std::int64_t count = 0;
  const bool has_vectors = tensor.unit_bytes == sizeof(uint4);
  const int unit = has_vectors ? group : group * kLaneChannels;
  const auto address = [&](int token) { return tensor.at(batch, token, plane % all.heads, unit); };
  const int end = run.first_row + run.rows;
  for (int row = run.first_row; row < end; row += kRowsInFlight) {
    // No branch stands between the loads, so they are all under way before the first is used.
    int tokens[kRowsInFlight];
    uint4 loaded[kRowsInFlight];
#pragma unroll
    for (int index = 0; index < kRowsInFlight; ++index) {
      tokens[index] = tensor.token(min(row + index, end - 1));
    }
    if (has_vectors) {
#pragma unroll
      for (int index = 0; index < kRowsInFlight; ++index) {
        loaded[index] = *reinterpret_cast<const uint4*>(address(tokens[index]));
      }
    } else {
#pragma unroll
      for (int index = 0; index < kRowsInFlight; ++index) {
        loaded[index] = load_elements(tensor, address(tokens[index]));
      }
    }
#pragma unroll
    for (int index = 0; index < kRowsInFlight; ++index) {
      if (row + index < end &&
          (all.valid.data == nullptr || *all.valid.at(batch, tokens[index], 0, 0) != 0)) {
        ++count;
        all.half ? add_channels<true>(loaded[index], sums)
                 : add_channels<false>(loaded[index], sums);
      }
    }
  }
  auto* const means =
      reinterpret_cast<float*>(arena + run.offset + plane * mean_entry_bytes(all.head_dim));
  auto* const totals =
      reinterpret_cast<std::int64_t*>(arena + run.offset + plane * sum_entry_bytes(all.head_dim));
#pragma unroll
  for (int channel = 0; channel < kLaneChannels; ++channel) {
    if (run.whole != 0) {
      means[group * kLaneChannels + channel] = mean_of(sums[channel], count);
    } else {
      totals[group * kLaneChannels + channel] = sums[channel];
    }
  }
  if (run.whole == 0 && group == 0) {
    totals[all.head_dim] = count;
  }
}

}  // namespace

cudaError_t load_pool_kernel() { return device::cuda::load_kernels(pool); }

cudaError_t launch_pool(const PoolRun* runs, int count, const RowMemory& memory, int valid_tensor,
                        cudaStream_t stream) {
  const Tensor& first = memory.tensors[0].tensor;
  const PoolTensors all = {{by_vectors(memory.tensors[0]), by_vectors(memory.tensors[1])},
                           by_elements(memory.tensors[valid_tensor]),
                           static_cast<int>(first.batch() * first.heads()),
                           static_cast<int>(first.heads()),
                           static_cast<int>(first.channels()),
                           first.type == ElementType::Float16};
  const dim3 grid(count, ceil_div(all.planes * all.head_dim / kLaneChannels, kPoolThreads));
  pool<<<grid, kPoolThreads, 0, stream>>>(runs, all, reinterpret_cast<char*>(memory.arena));
  return cudaGetLastError();
}

}  // namespace seqweave::kernels::cuda
