#pragma once

#include "kernels/gpu/parts.cuh"

// Normalises a fragment, merges it with the state that it continues, and stores it.

namespace seqweave::kernels::gpu {

/// This lane's columns of one row: two of every eight.
template <int kGroups>
struct RowSlice {
  float2 values[kGroups];
  float lse;
};

template <int kEntries>
__device__ __forceinline__ RowSlice<kEntries / 4> normalise(const float (&output)[kEntries],
                                                            const Softmax& softmax, int half,
                                                            float scale) {
  const float total = softmax.total(half);
  const float inverse = total == 0 ? 0.0F : __fdividef(1, total);
  RowSlice<kEntries / 4> row;
  row.lse = fmaf(softmax.reference(half), scale, __logf(total));
#pragma unroll
  for (int group = 0; group < kEntries / 4; ++group) {
    row.values[group] = {output[4 * group + 2 * half] * inverse,
                         output[4 * group + 2 * half + 1] * inverse};
  }
  return row;
}

template <int kGroups>
__device__ __forceinline__ void merge_state(RowSlice<kGroups>& row, const float* state,
                                            int head_dim) {
  const float earlier_lse = state[head_dim];
  const float top = fmaxf(row.lse, earlier_lse);
  const bool empty = top == kMinusInfinity;
  const float own = empty ? 1.0F : __expf(row.lse - top);
  const float earlier = empty ? 0.0F : __expf(earlier_lse - top);
  const float inverse = __fdividef(1, own + earlier);
  row.lse = top + __logf(own + earlier);
  const auto* columns = reinterpret_cast<const float2*>(state) + lane_index() % 4;
#pragma unroll
  for (int group = 0; group < kGroups; ++group) {
    const float2 stored = 8 * group < head_dim ? columns[4 * group] : float2{0, 0};
    float2& value = row.values[group];
    value.x = fmaf(value.x, own * inverse, stored.x * (earlier * inverse));
    value.y = fmaf(value.y, own * inverse, stored.y * (earlier * inverse));
  }
}

template <int kGroups>
__device__ __forceinline__ void store_state(const RowSlice<kGroups>& row, float* state,
                                            int head_dim) {
  auto* columns = reinterpret_cast<float2*>(state) + lane_index() % 4;
#pragma unroll
  for (int group = 0; group < kGroups; ++group) {
    if (8 * group < head_dim) {
      columns[4 * group] = row.values[group];
    }
  }
  if (lane_index() % 4 == 0) {
    state[head_dim] = row.lse;
  }
}

/// Neighbouring lanes trade columns, so that each quad stores whole 32-byte sectors. Every lane
/// takes part, and stores the columns below `channels`.
template <ElementType kType, int kGroups>
__device__ __forceinline__ void store_output(const RowSlice<kGroups>& row, std::byte* output,
                                             int channels) {
  const bool odd = lane_index() % 2 != 0;
  const int first_column = (odd ? 8 : 0) + 2 * (lane_index() & 2);
#pragma unroll
  for (int group = 0; group < kGroups; group += 2) {
    const std::uint32_t left = pack<kType>(row.values[group].x, row.values[group].y);
    const std::uint32_t right = pack<kType>(row.values[group + 1].x, row.values[group + 1].y);
    const std::uint32_t traded = __shfl_xor_sync(kAllLanes, odd ? left : right, 1);
    const int column = 8 * group + first_column;
    if (column < channels) {
      *reinterpret_cast<uint2*>(output + column * kElementBytes) =
          odd ? uint2{traded, right} : uint2{left, traded};
    }
  }
}

/// Finishes fragment `fragment` of a tile's `kFragments`. It holds the tile's rows from `first_row`
/// on, but those before `first_own` are padding. A whole warp calls it.
template <ElementType kType, int kFragments, int kEntries>
__device__ __forceinline__ void finish_fragment(const Problem& problem, const Tile& tile,
                                                int fragment, int first_row, int first_own,
                                                Softmax& softmax, float (&output)[kEntries]) {
  if (uniform(tile.part.count) > 1 &&
      !join_parts<kFragments>(problem, tile.part, fragment, softmax, output)) {
    return;
  }
  const QueryRun queries = tile.queries;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int index = first_row + lane_index() / 4 + 8 * half;
    const bool exists = index >= first_own && index < queries.rows;
    float* const states = problem.states + index * (problem.head_dim + kStateExtraFloats);
    auto row = normalise(output, softmax, half, problem.scale);
    if (exists && queries.state_in != kNone) {
      merge_state(row, states + queries.state_in, problem.head_dim);
    }
    // The quad must have read the earlier LSE before one of its lanes overwrites it.
    __syncwarp();
    if (queries.state_out != kNone) {
      if (exists) {
        store_state(row, states + queries.state_out, problem.head_dim);
      }
      continue;
    }
    store_output<kType>(row,
                        problem.outputs[queries.output_set].row(
                            queries.batch, queries.output_row + index, queries.head),
                        exists ? problem.head_dim : 0);
    if (exists && queries.lse_row != kNone && lane_index() % 4 == 0) {
      *reinterpret_cast<float*>(problem.lses[queries.output_set].row(
          queries.batch, queries.lse_row + index, queries.head)) = row.lse;
    }
  }
}

}  // namespace seqweave::kernels::gpu
