#include <cuda_bf16.h>

#include "benchmarks/copy_kernel.hpp"

namespace seqweave::benchmarks {
namespace {

constexpr int kBlocksEachWay = 8;
constexpr int kThreads = 512;

__global__ void copy_both_ways(device::ByteCopy up, device::ByteCopy down, int passes) {
  const device::ByteCopy copy = blockIdx.y == 0 ? up : down;
  const auto* const from = reinterpret_cast<const uint4*>(copy.from);
  auto* const to = reinterpret_cast<uint4*>(copy.to);
  const std::size_t words = copy.bytes / sizeof(uint4);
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

void launch_copy_kernel(device::ByteCopy up, device::ByteCopy down, int passes,
                        cudaStream_t stream) {
  copy_both_ways<<<dim3(kBlocksEachWay, 2), kThreads, 0, stream>>>(up, down, passes);
}

void launch_fill(std::byte* elements, std::size_t bytes) {
  const std::size_t count = bytes / sizeof(__nv_bfloat16);
  fill<<<count / kThreads + 1, kThreads>>>(reinterpret_cast<__nv_bfloat16*>(elements), count);
}

}  // namespace seqweave::benchmarks
