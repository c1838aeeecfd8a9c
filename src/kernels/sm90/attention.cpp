#include <algorithm>

#include "base/fail.hpp"
#include "device/cuda/driver.hpp"
#include "kernels/backends.hpp"
#include "kernels/gpu/launch.hpp"
#include "kernels/sm90/kernel.hpp"

namespace seqweave::kernels {
namespace {

/// See `sm90::OperandMaps`.
CUtensorMap encode_map(const Tensor& tensor, int head_dim) {
  constexpr std::size_t kRank = 5;
  // TMA wants a stride even for an axis of extent 1.
  const auto stride = [](std::int64_t bytes) { return std::max<cuuint64_t>(bytes, 16); };
  const gpu::StridedRows rows = gpu::strided_rows(tensor);
  const std::array<cuuint64_t, kRank> extents{
      static_cast<cuuint64_t>(head_dim), gpu::kPieceRows, static_cast<cuuint64_t>(tensor.tokens()),
      static_cast<cuuint64_t>(tensor.heads()), static_cast<cuuint64_t>(tensor.batch())};
  const std::array<cuuint64_t, kRank - 1> strides{stride(rows.token_bytes),
                                                  stride(rows.token_bytes), stride(rows.head_bytes),
                                                  stride(rows.batch_bytes)};
  const std::array<cuuint32_t, kRank> box{sm90::kBoxChannels, gpu::kPieceRows, 1, 1, 1};
  const std::array<cuuint32_t, kRank> steps{1, 1, 1, 1, 1};
  CUtensorMap map{};
  device::cuda::check(
      device::cuda::driver().encode_tensor_map(
          &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, kRank, rows.data, extents.data(), strides.data(),
          box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
          CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
      "describing a tensor to the attention kernel");
  return map;
}

bool has_elements(const Tensor& tensor) {
  return tensor.data != nullptr && std::ranges::min(tensor.shape) > 0;
}

/// Empty pieces are loaded too, as zeros, so even a set without this operand needs a valid map.
/// `stand_in` serves for those.
sm90::OperandMaps describe(const AttentionTensors& tensors, Tensor TensorSet::* operand,
                           int head_dim, const CUtensorMap& stand_in) {
  sm90::OperandMaps result{};
  for (std::size_t set = 0; set < kTensorSets; ++set) {
    const Tensor& tensor = tensors.sets[set].*operand;
    if (has_elements(tensor)) {
      result.maps[set] = encode_map(tensor, head_dim);
      result.last_head[set] = static_cast<int>(tensor.heads() - 1);
      result.last_batch[set] = static_cast<int>(tensor.batch() - 1);
    } else {
      result.maps[set] = stand_in;
    }
  }
  return result;
}

const Tensor& any_queries(const AttentionTensors& tensors) {
  for (const TensorSet& set : tensors.sets) {
    if (has_elements(set.query)) {
      return set.query;
    }
  }
  fail("the attention launch has no query tensor; expected one for its query runs");
}

bool have_same_maps(const TensorSet& one, const TensorSet& other) {
  return std::ranges::all_of(std::array{&TensorSet::query, &TensorSet::key, &TensorSet::value},
                             [&](auto operand) {
                               const Tensor& left = one.*operand;
                               const Tensor& right = other.*operand;
                               return left.data == right.data && left.shape == right.shape &&
                                      left.strides == right.strides;
                             });
}

/// Keeps the maps: the launches of a call share their tensors, and encoding takes half as long as a
/// launch.
class MapsBinder final : public gpu::Binder {
 public:
  void* bind(const AttentionTensors& tensors, const gpu::Problem& problem) override {
    const int head_dim = problem.head_dim;
    if (head_dim != parameters_.problem.head_dim ||
        !std::ranges::equal(tensors.sets, described_, have_same_maps)) {
      const CUtensorMap stand_in = encode_map(any_queries(tensors), head_dim);
      parameters_ = {describe(tensors, &TensorSet::query, head_dim, stand_in),
                     describe(tensors, &TensorSet::key, head_dim, stand_in),
                     describe(tensors, &TensorSet::value, head_dim, stand_in), problem};
      described_ = tensors.sets;
    }
    parameters_.problem = problem;
    return &parameters_;
  }

 private:
  sm90::Parameters parameters_{};
  std::array<TensorSet, kTensorSets> described_;
};

}  // namespace

std::unique_ptr<AttentionKernel> make_sm90_attention(device::Context& context) {
  return gpu::make_kernel("sm90", sm90::variants(), std::make_shared<MapsBinder>(), context);
}

}  // namespace seqweave::kernels
