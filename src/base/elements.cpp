#include "base/elements.hpp"

#include <algorithm>

namespace seqweave {

void load_floats(ElementType type, const void* data, std::int64_t first, std::int64_t count,
                 float* values) {
  if (type == ElementType::Float32) {
    std::copy_n(static_cast<const float*>(data) + first, count, values);
    return;
  }
  const std::uint16_t* bits = static_cast<const std::uint16_t*>(data) + first;
  if (type == ElementType::BFloat16) {
    std::transform(bits, bits + count, values, [](auto one) { return bfloat16_to_float(one); });
  } else {
    std::transform(bits, bits + count, values, [](auto one) { return float16_to_float(one); });
  }
}

void store_floats(ElementType type, void* data, std::int64_t first, std::int64_t count,
                  const float* values) {
  if (type == ElementType::Float32) {
    std::copy_n(values, count, static_cast<float*>(data) + first);
    return;
  }
  std::uint16_t* bits = static_cast<std::uint16_t*>(data) + first;
  if (type == ElementType::BFloat16) {
    std::transform(values, values + count, bits, [](float one) { return float_to_bfloat16(one); });
  } else {
    std::transform(values, values + count, bits, [](float one) { return float_to_float16(one); });
  }
}

}  // namespace seqweave
