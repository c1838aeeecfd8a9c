#include "kernels/sm90/kernel.cuh"

namespace seqweave::kernels::sm90 {

struct Wide128 {
  static constexpr Shape kShape{128, 2, 2, 3, 3, true, true, true};
};
struct Narrow128 {
  static constexpr Shape kShape{128, 1, 1, 3, 3, true, true, false};
};
struct Wide64 {
  static constexpr Shape kShape{64, 3, 2, 4, 4, false, true, true};
};
struct Narrow64 {
  static constexpr Shape kShape{64, 1, 2, 3, 3, true, true, false};
};

template <ElementType... kTypes>
std::vector<gpu::Variant> list_variants() {
  return {variant<kTypes, Wide128>(650)..., variant<kTypes, Narrow128>(540)...,
          variant<kTypes, Wide64>(550)..., variant<kTypes, Narrow64>(425)...};
}

std::span<const gpu::Variant> variants() {
  static const auto all = list_variants<ElementType::BFloat16, ElementType::Float16>();
  return all;
}

}  // namespace seqweave::kernels::sm90
