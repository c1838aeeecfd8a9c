#include <cuda_bf16.h>

#include "benchmarks/copy_kernel.hpp"

namespace seqweave::benchmarks {
namespace {

constexpr int kBlocksEachWay = 8;
constexpr int kThreads = 512;

__global__ void copy_both_ways(uint4* device, uint4* host, std::size_t words, int passes) {
  const bool up = blockIdx.y == 0;
  const uint4* const from = up ? device : host + words;
  uint4* const to = up ? host : device + words;
  for (int pass = 0; pass < passes; ++pass) {
    for (std::size_t word = blockIdx.x * kThreads + threadIdx.x; word < words;
         word += kBlocksEachWay * kThreads) {
      to[word] = from[word];
    }
  }
}

__global__ void fill(__nv_bfloat16* elements, std::size_t count) {
  const std::size_t index = std::size_t{blockIdx.x} * kThreads + threadIdx.x;
  std::size_t mixed = index * 0x9E3779B97F4A7C15;
  mixed = (mixed ^ mixed >> 32U) * 0xD6E8FEB86659FD93;
  if (index < count) {
    elements[index] = static_cast<float>(mixed >> 48U) / 16384 - 2;
  }
}

}  // namespace

void launch_copy_kernel(std::byte* device, std::byte* host, std::size_t bytes, int passes,
                        cudaStream_t stream) {
  copy_both_ways<<<dim3(kBlocksEachWay, 2), kThreads, 0, stream>>>(reinterpret_cast<uint4*>(device),
                                                                   reinterpret_cast<uint4*>(host),
                                                                   bytes / sizeof(uint4), passes);
}

void launch_fill(std::byte* elements, std::size_t bytes) {
  const std::size_t count = bytes / sizeof(__nv_bfloat16);
  fill<<<count / kThreads + 1, kThreads>>>(reinterpret_cast<__nv_bfloat16*>(elements), count);
}

}  // namespace seqweave::benchmarks
