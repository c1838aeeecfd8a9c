#include "kernels/sm80/kernel.cuh"

namespace seqweave::kernels::sm80 {

// Each pair has a tile of 128 queries, and one of 64 for masks with blocks that short.
template <ElementType... kTypes>
std::vector<gpu::Variant> list_variants() {
  return {variant<kTypes, 128, 2, 1, 2>(360)..., variant<kTypes, 128, 1, 1, 3>(290)...,
          variant<kTypes, 64, 2, 1, 3>(305)..., variant<kTypes, 64, 1, 1, 4>(250)...};
}

std::span<const gpu::Variant> variants() {
  static const auto all = list_variants<ElementType::BFloat16, ElementType::Float16>();
  return all;
}

}  // namespace seqweave::kernels::sm80
