#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cfloat>

#include "base/limits.hpp"
#include "device/cuda/load.cuh"
#include "kernels/cuda/lanes.cuh"
#include "kernels/cuda/wire.hpp"

namespace seqweave::kernels::cuda {
namespace {

/// A row is spread over half a warp.
constexpr int kRowLanes = kMaxHeadDim / kLaneChannels;
constexpr int kBlockRows = kThreads / kRowLanes;
/// Loads are issued in groups: a rank on a few multiprocessors is bound by their latency.
constexpr int kRowsInFlight = 4;

struct CodedTensors {
  Strided tensors[kCodedTensors];
  Strided valid;
};

union Codes {
  std::uint32_t words[2];
  __nv_fp8x2_storage_t pairs[kLaneChannels / 2];
};

__device__ std::uint16_t narrow(float value, bool half) {
  // Rounding must not take a finite value out of its type's range.
  const float bounded = fabsf(value) > kLargestFloat16 ? copysignf(kLargestFloat16, value) : value;
  return half ? __half_as_ushort(__float2half_rn(bounded))
              : __bfloat16_as_ushort(__float2bfloat16_rn(value));
}

/// The grid is planes by tensors.
__global__ void __launch_bounds__(kThreads)
    centres(const __grid_constant__ CodedTensors all, std::int64_t tokens, int heads, int head_dim,
            bool half, std::uint16_t* out) {
  const int batch = blockIdx.x / heads;
  __shared__ float samples[kCentreSamples][kMaxHeadDim];
  const int lane = threadIdx.x % kRowLanes;
  for (int sample = threadIdx.x / kRowLanes;
       sample < kCentreSamples && lane * kLaneChannels < head_dim; sample += kBlockRows) {
    const auto row = static_cast<int>(sample * tokens / kCentreSamples);
    const bool valid =
        all.valid.data == nullptr || *all.valid.at(batch, all.valid.token(row), 0, 0) != 0;
    const Elements elements =
        read_lane(all.tensors[blockIdx.y], batch, row, blockIdx.x % heads, lane);
#pragma unroll
    for (int index = 0; index < kLaneChannels; ++index) {
      samples[sample][lane * kLaneChannels + index] =
          valid ? widen(elements.each[index], half) : NAN;
    }
  }
  __syncthreads();
  if (threadIdx.x < head_dim) {
    float sum = 0;
    float count = 0;
    for (const auto& sample : samples) {
      if (isfinite(sample[threadIdx.x])) {
        sum += sample[threadIdx.x] / kCentreSamples;
        count += 1.0F / kCentreSamples;
      }
    }
    const std::int64_t row = blockIdx.y * gridDim.x + blockIdx.x;
    out[row * head_dim + threadIdx.x] = narrow(count > 0 ? sum / count : 0, half);
  }
}

/// What a thread does in a run. Lanes past the last channel repeat that one's work.
struct Part {
  __device__ Part(const CodeRun& run, int head_dim, bool half, char* arena)
      : lane(min(static_cast<int>(threadIdx.x) % kRowLanes, head_dim / kLaneChannels - 1)),
        row_words((head_dim + kCodedExtraBytes) / 4),
        coded(reinterpret_cast<std::uint32_t*>(arena + run.coded_offset_bytes)) {
    const Elements elements = {reinterpret_cast<uint4*>(arena + run.centre_offset_bytes)[lane]};
#pragma unroll
    for (int index = 0; index < kLaneChannels; ++index) {
      centre[index] = widen(elements.each[index], half);
    }
  }

  /// Threads past the last row repeat it, so that whole warps stay together.
  __device__ static int row(const CodeRun& run, int first, int slot) {
    return min(first + slot * kBlockRows + static_cast<int>(threadIdx.x) / kRowLanes,
               run.plain.rows - 1);
  }
  __device__ std::uint32_t* codes(int row) const { return coded + row * row_words + 2 * lane; }
  __device__ float& scale(int row) const {
    return reinterpret_cast<float&>(coded[(row + 1) * row_words - 1]);
  }

  int lane;
  int row_words;
  std::uint32_t* coded;
  float centre[kLaneChannels];
};

__device__ void encode_row(const Part& part, int row, const Elements& elements, bool half) {
  float values[kLaneChannels];
  float peak = 0;
#pragma unroll
  for (int index = 0; index < kLaneChannels; ++index) {
    values[index] = widen(elements.each[index], half) - part.centre[index];
    peak = fmaxf(peak, fabsf(values[index]));
  }
#pragma unroll
  for (int distance = 1; distance < kRowLanes; distance *= 2) {
    peak = fmaxf(peak, __shfl_xor_sync(0xFFFFFFFFU, peak, distance));
  }
  const float scale = fmaxf(peak * (1 / kLargestCode), FLT_MIN);
  const float inverse = 1 / scale;
  Codes codes;
#pragma unroll
  for (int pair = 0; pair < kLaneChannels / 2; ++pair) {
    codes.pairs[pair] = __nv_cvt_float2_to_fp8x2(
        {values[2 * pair] * inverse, values[2 * pair + 1] * inverse}, __NV_SATFINITE, __NV_E4M3);
  }
  part.codes(row)[0] = codes.words[0];
  part.codes(row)[1] = codes.words[1];
  if (part.lane == 0) {
    part.scale(row) = scale;
  }
}

__global__ void __launch_bounds__(kThreads)
    encode(const CodeRun* runs, const __grid_constant__ CodedTensors all, int head_dim, bool half,
           char* arena) {
  const CodeRun run = runs[blockIdx.x];
  const Part part(run, head_dim, half, arena);
  for (int first = 0; first < run.plain.rows; first += kRowsInFlight * kBlockRows) {
    Elements rows[kRowsInFlight];
#pragma unroll
    for (int slot = 0; slot < kRowsInFlight; ++slot) {
      rows[slot] =
          read_lane(all.tensors[run.plain.tensor], run.plain.batch,
                    run.plain.first_row + Part::row(run, first, slot), run.plain.head, part.lane);
    }
#pragma unroll
    for (int slot = 0; slot < kRowsInFlight; ++slot) {
      encode_row(part, Part::row(run, first, slot), rows[slot], half);
    }
  }
}

__global__ void __launch_bounds__(kThreads)
    decode(const CodeRun* runs, int head_dim, bool half, char* arena) {
  const CodeRun run = runs[blockIdx.x];
  const Part part(run, head_dim, half, arena);
  auto* const plain = reinterpret_cast<uint4*>(arena + run.plain.arena_offset_bytes);
  for (int first = 0; first < run.plain.rows; first += kRowsInFlight * kBlockRows) {
    Codes codes[kRowsInFlight];
    float scales[kRowsInFlight];
#pragma unroll
    for (int slot = 0; slot < kRowsInFlight; ++slot) {
      const int row = Part::row(run, first, slot);
      codes[slot] = {{part.codes(row)[0], part.codes(row)[1]}};
      scales[slot] = part.scale(row);
    }
#pragma unroll
    for (int slot = 0; slot < kRowsInFlight; ++slot) {
      Elements elements;
#pragma unroll
      for (int index = 0; index < kLaneChannels; index += 2) {
        const float2 pair =
            __half22float2(__nv_cvt_fp8x2_to_halfraw2(codes[slot].pairs[index / 2], __NV_E4M3));
        elements.each[index] = narrow(part.centre[index] + scales[slot] * pair.x, half);
        elements.each[index + 1] = narrow(part.centre[index + 1] + scales[slot] * pair.y, half);
      }
      plain[Part::row(run, first, slot) * (head_dim / kLaneChannels) + part.lane] = elements.vector;
    }
  }
}

CodedTensors coded_tensors(const RowMemory& memory) {
  CodedTensors all{.valid = by_elements(memory.tensors[kCodedTensors])};
  for (int index = 0; index < kCodedTensors; ++index) {
    all.tensors[index] = by_vectors(memory.tensors[index]);
  }
  return all;
}

}  // namespace

cudaError_t load_wire_kernels() { return device::cuda::load_kernels(centres, encode, decode); }

cudaError_t launch_centres(std::int64_t offset_bytes, const RowMemory& memory,
                           cudaStream_t stream) {
  const Tensor& query = memory.tensors[0].tensor;
  const dim3 grid(query.batch() * query.heads(), kCodedTensors);
  centres<<<grid, kThreads, 0, stream>>>(
      coded_tensors(memory), query.tokens(), static_cast<int>(query.heads()),
      static_cast<int>(query.channels()), query.type == ElementType::Float16,
      reinterpret_cast<std::uint16_t*>(memory.arena + offset_bytes));
  return cudaGetLastError();
}

cudaError_t launch_code(const CodeRun* runs, int count, CodeDirection direction, ElementType type,
                        int head_dim, const RowMemory& memory, cudaStream_t stream) {
  const bool half = type == ElementType::Float16;
  auto* const arena = reinterpret_cast<char*>(memory.arena);
  if (direction == CodeDirection::Encode) {
    encode<<<count, kThreads, 0, stream>>>(runs, coded_tensors(memory), head_dim, half, arena);
  } else {
    decode<<<count, kThreads, 0, stream>>>(runs, head_dim, half, arena);
  }
  return cudaGetLastError();
}

}  // namespace seqweave::kernels::cuda
