#pragma once

#include "kernels/gpu/epilogue.cuh"
#include "kernels/sm80/buffer.cuh"
#include "kernels/sm80/kernel.hpp"

namespace seqweave::kernels::sm80 {

/// Four warps that compute tiles of `kFragments` x 64 queries, `kPieces` x 64 keys a step. Values
/// arrive during the first product of a step, and the next keys during the second.
template <ElementType kType, int kChannels, int kFragments, int kPieces>
class Block {
  using Buffer = PieceBuffer<kChannels>;
  /// Two fragments leave no registers for a cursor. With one, cursors in shared memory would keep a
  /// second block off a multiprocessor that has 100 KB.
  static constexpr bool kCursorsInShared = kFragments > 1;

 public:
  struct Shared {
    Buffer queries[kFragments];
    Buffer keys[kPieces];
    Buffer values[kPieces];
    // Warp 0 walks the keys and warp 1 the values, each one barrier ahead of the loads.
    gpu::KeyCursor cursors[kCursorsInShared ? 2 * gpu::kWarpLanes : 1];
    Source key_sources[kPieces];
    Source value_sources[kPieces];
    int batch;
    int head;
    int next_tile;
  };

  __device__ __forceinline__ Block(const Parameters& parameters, Shared& shared,
                                   const gpu::Tile& tile)
      : parameters_(parameters),
        shared_(shared),
        tile_(tile),
        cursor_(parameters.problem, tile, warp() == 0 ? gpu::Operand::Key : gpu::Operand::Value) {}

  __device__ __forceinline__ void attend() {
    start();
    gpu::Softmax softmax[kFragments];
    Outputs outputs{};
#pragma unroll 1
    for (int left = gpu::uniform(tile_.steps); left > 0; --left) {
      finish_loads();
      load(shared_.values, shared_.value_sources);
      find_keys();
      Scores scores{};
      multiply_keys(scores);
      mask(scores);

      finish_loads();
      if (left > 1) {
        load(shared_.keys, shared_.key_sources);
      }
      find_values();
      Weights weights;
#pragma unroll
      for (int fragment = 0; fragment < kFragments; ++fragment) {
        softmax[fragment].weigh(scores[fragment], parameters_.problem.scale_log2);
        gpu::pack_operands<kType>(scores[fragment], weights[fragment]);
        softmax[fragment].rescale(outputs[fragment]);
      }
      multiply_values(weights, outputs);
    }
#pragma unroll
    for (int fragment = 0; fragment < kFragments; ++fragment) {
      const int first_row = fragment * gpu::kPieceRows + first_warp_row();
      gpu::finish_fragment<kType, kFragments * kWarps>(parameters_.problem, tile_,
                                                       first_row / gpu::kFragmentRows, first_row, 0,
                                                       softmax[fragment], outputs[fragment]);
    }
  }

 private:
  static constexpr int kDepth = 16;
  static constexpr int kStepKeys = kPieces * gpu::kPieceRows;
  static_assert(kWarps * gpu::kFragmentRows == gpu::kPieceRows, "a piece has a fragment a warp");

  using Scores = float[kFragments][kStepKeys / 2];
  using Weights = std::uint32_t[kFragments][kStepKeys / kDepth][4];
  using Outputs = float[kFragments][kChannels / 2];

  __device__ __forceinline__ static int warp() {
    return static_cast<int>(threadIdx.x / gpu::kWarpLanes);
  }
  __device__ __forceinline__ static int first_warp_row() { return warp() * gpu::kFragmentRows; }

  /// Starts loading the queries and the first keys.
  __device__ __forceinline__ void start() {
    const QueryRun& queries = tile_.queries;
    const gpu::StridedRows& tensor = parameters_.query[queries.query_set];
#pragma unroll
    for (int fragment = 0; fragment < kFragments; ++fragment) {
      const int first = min(fragment * gpu::kPieceRows, queries.rows);
      shared_.queries[fragment].load(
          {tensor.row(queries.batch, queries.query_row + first, queries.head), tensor.token_bytes,
           gpu::first_rows(queries.rows - first)},
          parameters_.problem.head_dim);
    }
    if (kCursorsInShared && warp() < 2) {
      shared_.cursors[threadIdx.x] = cursor_;
    }
    if (threadIdx.x == 0) {
      shared_.batch = queries.batch;
      shared_.head = queries.head;
    }
    __syncthreads();
    find_keys();
    find_values();
    __syncthreads();
    load(shared_.keys, shared_.key_sources);
  }

  __device__ __forceinline__ void find(gpu::Operand operand, const OperandRows& tensors,
                                       Source (&sources)[kPieces]) {
    gpu::KeyCursor& cursor = kCursorsInShared ? shared_.cursors[threadIdx.x] : cursor_;
#pragma unroll
    for (Source& source : sources) {
      const gpu::Piece piece = cursor.next(parameters_.problem, operand);
      const gpu::StridedRows& tensor = tensors[piece.set];
      if (gpu::lane_index() == 0) {
        source = {tensor.row(shared_.batch, piece.row, shared_.head), tensor.token_bytes,
                  piece.mask};
      }
    }
  }

  __device__ __forceinline__ void find_keys() {
    if (gpu::uniform(warp()) == 0) {
      find(gpu::Operand::Key, parameters_.key, shared_.key_sources);
    }
  }

  __device__ __forceinline__ void find_values() {
    if (gpu::uniform(warp()) == 1) {
      find(gpu::Operand::Value, parameters_.value, shared_.value_sources);
    }
  }

  __device__ __forceinline__ void load(Buffer (&buffers)[kPieces],
                                       const Source (&sources)[kPieces]) {
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      buffers[piece].load(sources[piece], parameters_.problem.head_dim);
    }
  }

  __device__ __forceinline__ void multiply_keys(Scores& scores) const {
    const int lane = gpu::lane_index();
    const std::uint32_t queries =
        shared_.queries[0].address(first_warp_row() + lane % 16, lane / 16);
    const std::uint32_t keys = shared_.keys[0].address(lane % 8 + lane / 16 * 8, lane / 8 % 2);
#pragma unroll
    for (int channel = 0; channel < kChannels; channel += kDepth) {
      std::uint32_t left[kFragments][4];
#pragma unroll
      for (int fragment = 0; fragment < kFragments; ++fragment) {
        load_matrices(left[fragment], Buffer::step(queries, fragment * gpu::kPieceRows, channel));
      }
#pragma unroll
      for (int key = 0; key < kStepKeys; key += kDepth) {
        std::uint32_t right[4];
        load_matrices(right, Buffer::step(keys, key, channel));
#pragma unroll
        for (int fragment = 0; fragment < kFragments; ++fragment) {
          multiply_add<kType>(scores[fragment], key, left[fragment], right);
        }
      }
    }
  }

  __device__ __forceinline__ void mask(Scores& scores) const {
    gpu::RowMask masks[kPieces];
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      masks[piece] = shared_.value_sources[piece].mask;
    }
    if (!gpu::all_full(masks)) [[unlikely]] {
#pragma unroll
      for (auto& fragment : scores) {
        gpu::mask_scores(fragment, masks);
      }
    }
  }

  __device__ __forceinline__ void multiply_values(const Weights& weights, Outputs& outputs) const {
    const int lane = gpu::lane_index();
    const std::uint32_t values = shared_.values[0].address(lane % 16, lane / 16);
#pragma unroll
    for (int key = 0; key < kStepKeys; key += kDepth) {
#pragma unroll
      for (int channel = 0; channel < kChannels; channel += kDepth) {
        std::uint32_t right[4];
        load_transposed(right, Buffer::step(values, key, channel));
#pragma unroll
        for (int fragment = 0; fragment < kFragments; ++fragment) {
          multiply_add<kType>(outputs[fragment], channel, weights[fragment][key / kDepth], right);
        }
      }
    }
  }

  const Parameters& parameters_;
  Shared& shared_;
  const gpu::Tile& tile_;
  gpu::KeyCursor cursor_;
};

template <class Block, int kResidentBlocks>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    attend(const __grid_constant__ Parameters parameters) {
  extern __shared__ __align__(128) std::byte shared_bytes[];
  auto& shared = *reinterpret_cast<typename Block::Shared*>(shared_bytes);
  const gpu::Problem& problem = parameters.problem;
  int tile = static_cast<int>(blockIdx.x);
  while (tile < problem.tile_count) {
    Block(parameters, shared, problem.tiles[tile]).attend();
    if (threadIdx.x == 0) {
      shared.next_tile = gpu::claim_tile(problem, gridDim.x);
    }
    __syncthreads();
    tile = gpu::uniform(shared.next_tile);
  }
}

template <ElementType kType, int kChannels, int kFragments, int kPieces, int kResidentBlocks>
gpu::Variant variant(double speed) {
  using Shaped = Block<kType, kChannels, kFragments, kPieces>;
  // A multiprocessor of sm_86, 89 or 120 has 100 KB, of which the driver keeps 1 for each block.
  constexpr int kBlocksOnSmallCards = kFragments == 1 ? 2 : 1;
  static_assert((sizeof(typename Shaped::Shared) + 1024) * kBlocksOnSmallCards <= 100 * 1024);
  return {.entry = reinterpret_cast<const void*>(attend<Shaped, kResidentBlocks>),
          .type = kType,
          .channels = kChannels,
          .tile_rows = kFragments * gpu::kPieceRows,
          .step_pieces = kPieces,
          .threads = kThreads,
          .shared_bytes = sizeof(typename Shaped::Shared),
          .blocks_per_processor = kResidentBlocks,
          .speed = speed};
}

}  // namespace seqweave::kernels::sm80
