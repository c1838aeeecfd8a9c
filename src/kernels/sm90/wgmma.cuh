#pragma once

#include "kernels/gpu/warp.cuh"

// Asynchronous warpgroup products of 64 rows and depth 16. The accumulator's size gives the width.

namespace seqweave::kernels::sm90 {

/// The low word of the descriptor of a matrix in shared memory with the 128-byte swizzle. The high
/// word is the same for all of them.
struct Descriptor {
  /// Groups of 8 rows are 1024 bytes apart; bit 30 selects the swizzle.
  static constexpr std::uint32_t kHigh = 1024 / 16 | 1U << 30;
  std::uint32_t low;

  /// `box_bytes` separates boxes of 64 channels. Only a transposed operand spans several.
  __device__ __forceinline__ static Descriptor at(const void* matrix, std::uint32_t box_bytes) {
    return {(gpu::shared_address(matrix) & 0x3ffff) / 16 | box_bytes / 16 << 16};
  }
  __device__ __forceinline__ Descriptor plus(std::uint32_t bytes) const {
    return {low + bytes / 16};
  }
  __device__ __forceinline__ std::uint64_t bits() const { return std::uint64_t{kHigh} << 32 | low; }
};

/// Must precede products whose registers ordinary instructions have touched.
__device__ __forceinline__ void begin_products() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits for all but the last `kPending` committed groups.
template <int kPending>
__device__ __forceinline__ void wait_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Keeps the compiler from moving uses of an accumulator across a fence or a wait.
template <int kEntries>
__device__ __forceinline__ void pin(float (&accumulator)[kEntries]) {
#pragma unroll
  for (float& entry : accumulator) {
    asm volatile("" : "+f"(entry)::"memory");
  }
}

template <int kDepths>
__device__ __forceinline__ void pin(std::uint32_t (&operands)[kDepths][4]) {
#pragma unroll
  for (int entry = 0; entry < 4 * kDepths; ++entry) {
    asm volatile("" : "+r"(operands[entry / 4][entry % 4])::"memory");
  }
}

// Inline assembly takes neither arrays nor computed text, hence the macros.
// clang-format off
#define SEQWEAVE_NAMES_32 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define SEQWEAVE_NAMES_64 SEQWEAVE_NAMES_32 ", " \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define SEQWEAVE_NAMES_96 SEQWEAVE_NAMES_64 ", " \
  "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, " \
  "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define SEQWEAVE_BIND_4(i) "+f"(sum[i]), "+f"(sum[(i) + 1]), "+f"(sum[(i) + 2]), "+f"(sum[(i) + 3])
#define SEQWEAVE_BIND_16(i) \
  SEQWEAVE_BIND_4(i), SEQWEAVE_BIND_4((i) + 4), SEQWEAVE_BIND_4((i) + 8), SEQWEAVE_BIND_4((i) + 12)
#define SEQWEAVE_BIND_32 SEQWEAVE_BIND_16(0), SEQWEAVE_BIND_16(16)
#define SEQWEAVE_BIND_64 SEQWEAVE_BIND_32, SEQWEAVE_BIND_16(32), SEQWEAVE_BIND_16(48)
#define SEQWEAVE_BIND_96 SEQWEAVE_BIND_64, SEQWEAVE_BIND_16(64), SEQWEAVE_BIND_16(80)
#define SEQWEAVE_WGMMA_OF(type, width, entries, operands, ...) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." type "." type \
               " {" SEQWEAVE_NAMES_##entries "}, " operands ";" \
               : SEQWEAVE_BIND_##entries : __VA_ARGS__)
#define SEQWEAVE_WGMMA(...) \
  if constexpr (kType == ElementType::BFloat16) { \
    SEQWEAVE_WGMMA_OF("bf16", __VA_ARGS__); \
  } else { \
    SEQWEAVE_WGMMA_OF("f16", __VA_ARGS__); \
  }
// clang-format on

/// sum = left * right, plus sum if `kAdd`. The rows of `right` in memory are its columns.
template <ElementType kType, bool kAdd, int kEntries>
__device__ __forceinline__ void multiply(float (&sum)[kEntries], Descriptor left,
                                         Descriptor right) {
#define SEQWEAVE_INPUTS "l"(left.bits()), "l"(right.bits()), "n"(+kAdd)
  if constexpr (kEntries == 32) {
    SEQWEAVE_WGMMA(64, 32, "%32, %33, %34, 1, 1, 0, 0", SEQWEAVE_INPUTS)
  } else if constexpr (kEntries == 64) {
    SEQWEAVE_WGMMA(128, 64, "%64, %65, %66, 1, 1, 0, 0", SEQWEAVE_INPUTS)
  } else {
    static_assert(kEntries == 96);
    SEQWEAVE_WGMMA(192, 96, "%96, %97, %98, 1, 1, 0, 0", SEQWEAVE_INPUTS)
  }
#undef SEQWEAVE_INPUTS
}

/// sum += left * right. The rows of `right` in memory are its rows.
template <ElementType kType, int kEntries>
__device__ __forceinline__ void multiply_add(float (&sum)[kEntries], const std::uint32_t (&left)[4],
                                             Descriptor right) {
#define SEQWEAVE_INPUTS "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right.bits())
  if constexpr (kEntries == 32) {
    SEQWEAVE_WGMMA(64, 32, "{%32, %33, %34, %35}, %36, 1, 1, 1, 1", SEQWEAVE_INPUTS)
  } else {
    static_assert(kEntries == 64);
    SEQWEAVE_WGMMA(128, 64, "{%64, %65, %66, %67}, %68, 1, 1, 1, 1", SEQWEAVE_INPUTS)
  }
#undef SEQWEAVE_INPUTS
}

}  // namespace seqweave::kernels::sm90
