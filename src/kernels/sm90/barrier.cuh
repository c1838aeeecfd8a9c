#pragma once

#include "kernels/gpu/warp.cuh"

namespace seqweave::kernels::sm90 {

/// True in one lane of the warp.
__device__ __forceinline__ bool elect_lane() {
  std::uint32_t elected;
  asm volatile(
      "{\n"
      ".reg .pred elected;\n"
      "elect.sync _|elected, 0xffffffff;\n"
      "selp.u32 %0, 1, 0, elected;\n"
      "}"
      : "=r"(elected));
  return elected != 0;
}

/// Orders this thread's accesses to shared memory before later ones by TMA and wgmma.
__device__ __forceinline__ void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// An mbarrier in shared memory.
class Barrier {
 public:
  __device__ __forceinline__ void initialise(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals)
                 : "memory");
  }

  __device__ __forceinline__ std::uint32_t address() const { return gpu::shared_address(&state_); }

  /// So many arrivals for the whole warp.
  __device__ __forceinline__ void arrive_as_warp(int arrivals = 1) {
    asm volatile(
        "{\n"
        ".reg .pred elected;\n"
        "elect.sync _|elected, 0xffffffff;\n"
        "@elected mbarrier.arrive.shared::cta.b64 _, [%0], %1;\n"
        "}" ::"r"(address()),
        "r"(arrivals)
        : "memory");
  }

  /// One arrival, which also holds the phase open until TMA has delivered `bytes`.
  __device__ __forceinline__ void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }

  /// Waits for the phase of this parity to complete. Only the block's own warps and loads are ever
  /// waited for, so a wait of a minute is a fault, and traps.
  __device__ __forceinline__ void wait(std::uint32_t parity) {
    // The timer's high word ticks every 4.3 s.
    constexpr int kLimitTicks = 15;
    asm volatile(
        "{\n"
        ".reg .pred done, patient;\n"
        ".reg .u32 start, waited;\n"
        "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@done bra.uni DONE;\n"
        "mov.u32 start, %%globaltimer_hi;\n"
        "AGAIN:\n"
        "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@done bra.uni DONE;\n"
        "mov.u32 waited, %%globaltimer_hi;\n"
        "sub.u32 waited, waited, start;\n"
        "setp.lt.s32 patient, waited, %2;\n"
        "@patient bra.uni AGAIN;\n"
        "trap;\n"
        "DONE:\n"
        "}" ::"r"(address()),
        "r"(parity), "n"(kLimitTicks)
        : "memory");
  }

 private:
  std::uint64_t state_;
};

/// A place in a ring of `kSlots` buffers. The writer and each reader keep their own.
template <int kSlots>
struct RingPosition {
  int slot = 0;
  std::uint32_t parity = 0;

  /// Where it is after so many advances.
  __device__ __forceinline__ static RingPosition after(std::uint32_t advances) {
    return {static_cast<int>(advances % kSlots), advances / kSlots % 2};
  }

  __device__ __forceinline__ void advance() {
    ++slot;
    if (slot == kSlots) {
      slot = 0;
      parity ^= 1;
    }
  }
};

/// The barriers of a ring of buffers with one writer.
template <int kSlots>
struct Ring {
  using Position = RingPosition<kSlots>;

  Barrier filled[kSlots];
  Barrier released[kSlots];

  __device__ void initialise(int reading_warps) {
    for (int slot = 0; slot < kSlots; ++slot) {
      filled[slot].initialise(1);
      released[slot].initialise(reading_warps);
    }
  }

  /// A new barrier counts the phase before its first as complete, so the first lap does not wait.
  __device__ __forceinline__ void wait_released(Position at) {
    released[at.slot].wait(at.parity ^ 1);
  }
  __device__ __forceinline__ void wait_filled(Position at) { filled[at.slot].wait(at.parity); }
  /// Each reading warp calls this once for each slot that it has finished with.
  __device__ __forceinline__ void release(Position& at) {
    released[at.slot].arrive_as_warp();
    at.advance();
  }
};

}  // namespace seqweave::kernels::sm90
