#include <cub/block/block_merge_sort.cuh>

#include "base/arithmetic.hpp"
#include "device/cuda/load.cuh"
#include "kernels/gpu/runs.hpp"
#include "kernels/gpu/select.hpp"
#include "kernels/gpu/warp.cuh"

namespace seqweave::kernels::gpu {
namespace {

constexpr int kWarps = 8;

__device__ bool keeps(const Selection& selection, std::int64_t mask_row, const KeyRun& run) {
  return mask_row == kNone || run.block == kNone || selection.mask_rows[mask_row + run.block] != 0;
}

/// The mask row of the other tile of the pair, if both choose from the same keys, or kNone.
__device__ std::int64_t partner_row(const Selection& selection, int index) {
  if (!selection.paired) {
    return kNone;
  }
  const QueryRun& own = selection.tiles[index].queries;
  const QueryRun& other = selection.tiles[index ^ 1].queries;
  const bool alike = own.mask_row != kNone && own.batch == other.batch && own.head == other.head &&
                     selection.candidates[index] == selection.candidates[index ^ 1];
  return alike ? other.mask_row : kNone;
}

/// Lanes that want a place get consecutive ones, from `taken` on. A whole warp calls it.
__device__ int take_place(int& taken, bool wanted) {
  const unsigned lanes = __ballot_sync(kAllLanes, wanted);
  const int place = taken + __popc(lanes & ((1U << lane_index()) - 1));
  taken += __popc(lanes);
  return place;
}

/// A warp takes a tile.
__global__ void __launch_bounds__(kWarps* kWarpLanes) select_keys(Selection selection) {
  const int index = selection.batch.tiles.begin + blockIdx.x * kWarps + threadIdx.x / kWarpLanes;
  if (index >= selection.batch.tiles.end) {
    return;
  }
  Tile& tile = selection.tiles[index];
  const Entries candidates = selection.candidates[index];
  const std::int64_t mask_row = tile.queries.mask_row;
  const std::int64_t other_row = partner_row(selection, index);

  int common_runs = 0;
  int common_pieces = 0;
  if (other_row != kNone) {
#pragma unroll 4
    for (int at = candidates.begin + lane_index(); at < candidates.end; at += kWarpLanes) {
      const KeyRun& run = selection.all_keys[at];
      const int common = keeps(selection, mask_row, run) & keeps(selection, other_row, run);
      common_runs += common;
      common_pieces += common * pieces_of(run);
    }
  }

  // The common runs go backwards from here, as in `Pair`, and the others forwards.
  const int middle = tile.queries.keys_begin + __reduce_add_sync(kAllLanes, common_runs);
  int common_taken = 0;
  int end = middle;
  int pieces = 0;
  for (int first = candidates.begin; first < candidates.end; first += kWarpLanes) {
    const bool exists = first + lane_index() < candidates.end;
    const KeyRun run = exists ? selection.all_keys[first + lane_index()] : KeyRun{};
    const bool kept = exists && keeps(selection, mask_row, run);
    const bool common = kept && other_row != kNone && keeps(selection, other_row, run);
    const int common_place = middle - 1 - take_place(common_taken, common);
    const int own_place = take_place(end, kept && !common);
    if (kept) {
      selection.kept_keys[common ? common_place : own_place] = run;
      pieces += pieces_of(run);
    }
  }
  pieces = __reduce_add_sync(kAllLanes, pieces);
  common_pieces = __reduce_add_sync(kAllLanes, common_pieces);
  if (lane_index() == 0) {
    tile.queries.keys_end = end;
    if (mask_row != kNone) {
      tile.steps = max(1, (pieces + selection.step_pieces - 1) / selection.step_pieces);
      tile.shared_steps = common_pieces / selection.step_pieces;
    }
  }
}

/// Gives place i of a cohort what place `sources[i]` held. The whole block calls it. Neighbouring
/// threads take neighbouring words, since an entry each would not coalesce.
template <class Word, class Entry>
__device__ void permute(Entry* table, Entries cohort, const int* sources) {
  static_assert(sizeof(Entry) % sizeof(Word) == 0);
  constexpr int kWords = sizeof(Entry) / sizeof(Word);
  auto* const words = reinterpret_cast<Word*>(table + cohort.begin);
  Word held[kWords];
#pragma unroll
  for (int turn = 0; turn < kWords; ++turn) {
    const int index = turn * kMostCohortTiles + threadIdx.x;
    held[turn] = words[sources[index / kWords] * kWords + index % kWords];
  }
  __syncthreads();
#pragma unroll
  for (int turn = 0; turn < kWords; ++turn) {
    const int index = turn * kMostCohortTiles + threadIdx.x;
    if (index < cohort.size() * kWords) {
      words[index] = held[turn];
    }
  }
}

/// Blocks whose tiles are equally long walk the keys side by side, and so find them in L2. A
/// thread takes a place in a cohort. The tiles of a pair have one time, so they stay together.
__global__ void __launch_bounds__(kMostCohortTiles, 1) order_tiles(Selection selection) {
  using Sort = cub::BlockMergeSort<int, kMostCohortTiles, 1, int>;
  __shared__ Sort::TempStorage storage;
  __shared__ int sources[kMostCohortTiles];
  const Entries cohort = selection.cohorts[selection.batch.cohorts.begin + blockIdx.x];
  const auto time_at = [&](int place) {
    if (place >= cohort.size()) {
      return 0;
    }
    const Tile& tile = selection.tiles[cohort.begin + place];
    const Tile& partner = selection.tiles[cohort.begin + (selection.paired ? place ^ 1 : place)];
    return static_cast<int>(
        time_of_steps(max(tile.steps, partner.steps), tile.shared_steps, selection.step_pieces));
  };
  const int place = threadIdx.x;
  int time[] = {time_at(place)};
  if (__syncthreads_and(time[0] >= time_at(place + 1)) != 0) {
    return;
  }
  int source[] = {min(place, cohort.size() - 1)};
  Sort(storage).StableSort(time, source, [](int left, int right) { return left > right; });
  sources[place] = source[0];
  __syncthreads();
  permute<uint4>(selection.tiles, cohort, sources);
  permute<uint2>(selection.candidates, cohort, sources);
}

}  // namespace

cudaError_t load_select_kernels() { return device::cuda::load_kernels(order_tiles, select_keys); }

cudaError_t launch_select(const Selection& selection, cudaStream_t stream) {
  const Batch batch = selection.batch;
  select_keys<<<ceil_div(batch.tiles.size(), kWarps), kWarps * kWarpLanes, 0, stream>>>(selection);
  if (batch.cohorts.size() > 0) {
    order_tiles<<<batch.cohorts.size(), kMostCohortTiles, 0, stream>>>(selection);
  }
  return cudaGetLastError();
}

}  // namespace seqweave::kernels::gpu
