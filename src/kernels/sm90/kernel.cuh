#pragma once

#include "kernels/sm90/consumer.cuh"
#include "kernels/sm90/producer.cuh"

namespace seqweave::kernels::sm90 {

/// The shape comes wrapped in a type because nvcc cannot launch a template of a class-type value.
template <ElementType kType, class Block>
__global__ void __launch_bounds__(Block::kShape.threads(), Block::kShape.blocks_per_processor)
    attend(const __grid_constant__ Parameters parameters) {
  constexpr Shape kShape = Block::kShape;
  extern __shared__ __align__(1024) std::byte shared_bytes[];
  auto& shared = *reinterpret_cast<Shared<kShape>*>(shared_bytes);
  static_assert(!kShape.cleaning_warp || kShape.padding == Padding::Zeros,
                "with other padding, keys without flags need cleaning too");
  const bool cleaning_warp = kShape.cleaning_warp && parameters.problem.flagged;
  if (threadIdx.x == 0) {
    shared.initialise(cleaning_warp ? kGroupWarps : kGroupWarps - 1);
  }
  __syncthreads();
  if (kShape.clusters && cluster_blocks() > 1) {
    await_other_block();
  }

  const int block_warp = gpu::uniform(static_cast<int>(threadIdx.x / gpu::kWarpLanes));
  const int side = kShape.sides > 1 ? block_warp / kShape.side_warps() : 0;
  const int warp = block_warp - side * kShape.side_warps();
  if (warp < kGroupWarps) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kShape.producer_registers));
    if (warp == 0) {
      produce_keys(parameters, shared, side);
    } else if (warp == 1) {
      produce_values(parameters, shared, side);
    } else if (warp == 2) {
      produce_queries(parameters, shared, side);
    } else if (cleaning_warp) {
      clean_values(parameters.problem, shared, side);
    }
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kShape.consumer_registers()));
    const int consumer = kShape.consumers > 1 ? warp / kGroupWarps - 1 : 0;
    Consumer<kType, kShape>(parameters.problem, shared, side, consumer).run();
  }
}

template <ElementType kType, class Block>
gpu::Variant variant(double speed) {
  constexpr Shape kShape = Block::kShape;
  // The driver keeps 1 KiB of a multiprocessor's 228 for each block.
  static_assert((sizeof(Shared<kShape>) + 1024) * kShape.blocks_per_processor <= 228 * 1024);
  return {.entry = reinterpret_cast<const void*>(attend<kType, Block>),
          .type = kType,
          .channels = kShape.channels,
          .tile_rows = kShape.consumers * kGroupRows,
          .block_tiles = kShape.sides,
          .cluster_blocks = kShape.clusters ? 2 : 1,
          .step_pieces = kShape.step_pieces,
          .threads = kShape.threads(),
          .shared_bytes = sizeof(Shared<kShape>),
          .blocks_per_processor = kShape.blocks_per_processor,
          .speed = speed};
}

}  // namespace seqweave::kernels::sm90
