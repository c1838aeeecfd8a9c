#pragma once

#include "kernels/gpu/key_cursor.cuh"

// Pieces of rows in shared memory: how they get there, and how products read them.

namespace seqweave::kernels::sm80 {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * gpu::kWarpLanes;
constexpr int kChunkBytes = 16;
constexpr int kChunkChannels = kChunkBytes / gpu::kElementBytes;

/// A piece in global memory.
struct Source {
  const std::byte* first_row;
  std::int64_t row_bytes;
  gpu::RowMask mask;
};

/// Chunk i of row r is at position i ^ (r % 8), so that eight rows of a chunk use all the banks.
template <int kChannels>
struct alignas(128) PieceBuffer {
  static constexpr int kRowBytes = kChannels * gpu::kElementBytes;
  static constexpr int kRowChunks = kRowBytes / kChunkBytes;

  std::byte rows[gpu::kPieceRows][kRowBytes];

  __device__ __forceinline__ std::uint32_t address(int row, int chunk) const {
    return gpu::shared_address(rows) + row * kRowBytes + (chunk ^ row % 8) * kChunkBytes;
  }

  /// From the `address` of one of a row's first two chunks to that of the chunk `channels` further
  /// on and `rows_on` rows down, both multiples of 16.
  __device__ __forceinline__ static std::uint32_t step(std::uint32_t address, int rows_on,
                                                       int channels) {
    const int bytes = channels * gpu::kElementBytes;
    return (address ^ bytes % 128) + bytes / 128 * 128 + rows_on * kRowBytes;
  }

  /// Starts the copy. Rows that do not count, and channels from `head_dim` on, become zeros and
  /// are not read. The whole block calls it.
  __device__ __forceinline__ void load(const Source source, int head_dim) {
    constexpr int kRowsAtOnce = kThreads / kRowChunks;
    static_assert(kRowsAtOnce % 8 == 0, "a thread's rows share one swizzle");
    const int row = static_cast<int>(threadIdx.x / kRowChunks);
    const int chunk = static_cast<int>(threadIdx.x % kRowChunks);
    const std::uint32_t to = address(row, chunk);
    const std::byte* from = source.first_row + row * source.row_bytes + chunk * kChunkBytes;
    const gpu::RowMask own = chunk * kChunkChannels < head_dim ? source.mask >> row : 0;
#pragma unroll
    for (int down = 0; down < gpu::kPieceRows; down += kRowsAtOnce) {
      asm volatile(
          "{\n"
          ".reg .pred skip;\n"
          "setp.eq.u32 skip, %2, 0;\n"
          "cp.async.cg.shared.global.L2::128B [%0], [%1], 16, skip;\n"
          "}" ::"r"(to + down * kRowBytes),
          "l"(from), "r"(static_cast<std::uint32_t>(own >> down) & 1)
          : "memory");
      from += kRowsAtOnce * source.row_bytes;
    }
  }
};

/// Waits for the whole block, and for every copy that it has started.
__device__ __forceinline__ void finish_loads() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
}

/// Loads four 8 x 8 matrices from shared memory. Lanes 8 * i to 8 * i + 7 name the rows of the
/// i-th.
__device__ __forceinline__ void load_matrices(std::uint32_t (&matrices)[4], std::uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
               : "r"(row)
               : "memory");
}

/// `load_matrices`, with each matrix transposed.
__device__ __forceinline__ void load_transposed(std::uint32_t (&matrices)[4], std::uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
               : "r"(row)
               : "memory");
}

/// Adds a product of two 16 x 16 matrices to the 16 columns of `sum` from `column` on.
template <ElementType kType, int kEntries>
__device__ __forceinline__ void multiply_add(float (&sum)[kEntries], int column,
                                             const std::uint32_t (&left)[4],
                                             const std::uint32_t (&right)[4]) {
#define SEQWEAVE_MMA(type)                                                             \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                           \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"           \
      : "+f"(sum[at]), "+f"(sum[at + 1]), "+f"(sum[at + 2]), "+f"(sum[at + 3])         \
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[2 * group]), \
        "r"(right[2 * group + 1]))
#pragma unroll
  for (int group = 0; group < 2; ++group) {
    const int at = column / 2 + 4 * group;
    if constexpr (kType == ElementType::BFloat16) {
      SEQWEAVE_MMA("bf16");
    } else {
      SEQWEAVE_MMA("f16");
    }
  }
#undef SEQWEAVE_MMA
}

}  // namespace seqweave::kernels::sm80
