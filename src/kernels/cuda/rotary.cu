#include "kernels/cuda/lanes.cuh"
#include "kernels/cuda/rotary.hpp"
#include "kernels/gpu/warp.cuh"

namespace seqweave::kernels::cuda {
namespace {

constexpr int kLanePairs = kLaneChannels / 2;
/// The heads of the usual models are a whole number of passes of such a block.
constexpr int kRotaryThreads = 64;

struct RotaryTensors {
  Strided inputs[2];
  uint4* outputs[2];
  Strided cos;
  Strided sin;
  int tokens;
  int heads;
  int row_lanes;
};

/// A block takes one token of one sample, so angles that its heads share leave memory once.
template <ElementType kType>
__global__ void __launch_bounds__(kRotaryThreads)
    rotate(const __grid_constant__ RotaryTensors all) {
  constexpr bool kHalf = kType == ElementType::Float16;
  const int batch = blockIdx.x / all.tokens;
  const int token = blockIdx.x % all.tokens;
  const int token_lanes = all.heads * all.row_lanes;
  for (int place = threadIdx.x; place < token_lanes; place += kRotaryThreads) {
    const int head = place / all.row_lanes;
    const int lane = place % all.row_lanes;
    const Elements inputs[] = {read_lane(all.inputs[0], batch, token, head, lane),
                               read_lane(all.inputs[1], batch, token, head, lane)};
    std::uint32_t turned[2][kLanePairs];
#pragma unroll
    for (int pair = 0; pair < kLanePairs; ++pair) {
      const auto read = [&](const Strided& table) {
        return *reinterpret_cast<const float*>(
            table.at(batch, token, head, lane * kLanePairs + pair));
      };
      const float cos = read(all.cos);
      const float sin = read(all.sin);
#pragma unroll
      for (int tensor = 0; tensor < 2; ++tensor) {
        const float first = widen(inputs[tensor].each[2 * pair], kHalf);
        const float second = widen(inputs[tensor].each[2 * pair + 1], kHalf);
        turned[tensor][pair] =
            gpu::pack<kType>(first * cos - second * sin, first * sin + second * cos);
      }
    }
#pragma unroll
    for (int tensor = 0; tensor < 2; ++tensor) {
      all.outputs[tensor][std::int64_t{blockIdx.x} * token_lanes + place] = {
          turned[tensor][0], turned[tensor][1], turned[tensor][2], turned[tensor][3]};
    }
  }
}

}  // namespace

cudaError_t launch_rotation(const Rotation& rotation, cudaStream_t stream) {
  const auto& [query, key] = rotation.inputs;
  const RotaryTensors all = {.inputs = {by_vectors({query}), by_vectors({key})},
                             .outputs = {static_cast<uint4*>(rotation.outputs[0].data),
                                         static_cast<uint4*>(rotation.outputs[1].data)},
                             .cos = by_elements({rotation.cos}),
                             .sin = by_elements({rotation.sin}),
                             .tokens = static_cast<int>(query.tokens()),
                             .heads = static_cast<int>(query.heads()),
                             .row_lanes = static_cast<int>(query.channels() / kLaneChannels)};
  const auto kernel = query.type == ElementType::Float16 ? rotate<ElementType::Float16>
                                                         : rotate<ElementType::BFloat16>;
  kernel<<<query.batch() * query.tokens(), kRotaryThreads, 0, stream>>>(all);
  return cudaGetLastError();
}

}  // namespace seqweave::kernels::cuda
