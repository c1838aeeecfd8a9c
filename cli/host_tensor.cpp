#include "cli/host_tensor.hpp"

#include <fmt/ranges.h>
#include <unistd.h>

#include <cmath>
#include <numbers>
#include <random>
#include <vector>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "base/hash.hpp"
#include "device/context.hpp"

namespace seqweave::cli {
namespace {

/// Draws from a table, four elements to a random word: a video's tensors have 10^9 elements.
template <class Element>
void fill_from_table(std::span<std::byte> bytes, const HostTensor& table, std::uint64_t seed) {
  const auto* choices = static_cast<const Element*>(table.view().data);
  const std::span elements(reinterpret_cast<Element*>(bytes.data()),
                           bytes.size() / sizeof(Element));
  std::uint64_t word = 0;
  for (std::size_t index = 0; index < elements.size(); ++index, word >>= 16U) {
    if (index % 4 == 0) {
      word = Hash().add(index).add(seed).add(0).value();
    }
    elements[index] = choices[word & 0xFFFFU];
  }
}

}  // namespace

HostTensor::HostTensor(ElementType type, const std::array<std::int64_t, 4>& shape) {
  auto size = static_cast<double>(element_bytes(type));
  for (const std::int64_t extent : shape) {
    size *= static_cast<double>(extent);
  }
  const auto memory = static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  if (size > memory) {
    fail("a tensor of shape [{}] takes {:.1f} GB; this machine has {:.1f} GB",
         fmt::join(shape, ", "), size / 1e9, memory / 1e9);
  }
  data_ = device::open_context(Device{})->allocate(static_cast<std::size_t>(size));
  view_ = Tensor::packed(data_.get(), type, Device{}, shape);
}

HostTensor HostTensor::random(ElementType type, const std::array<std::int64_t, 4>& shape,
                              std::uint64_t seed) {
  std::vector<float> values(1U << 16U);
  std::mt19937 generator(seed);
  const auto uniform = [&] { return (static_cast<double>(generator()) + 0.5) * 0x1p-32; };
  for (float& value : values) {
    const double radius = std::sqrt(-2 * std::log(uniform()));
    value = static_cast<float>(radius * std::cos(2 * std::numbers::pi * uniform()));
  }
  const HostTensor table(type, {1, 1, 1, std::ssize(values)});
  store_floats(type, table.view().data, 0, std::ssize(values), values.data());
  HostTensor tensor(type, shape);
  if (type == ElementType::Float32) {
    fill_from_table<float>(tensor.bytes(), table, seed);
  } else {
    fill_from_table<std::uint16_t>(tensor.bytes(), table, seed);
  }
  return tensor;
}

std::span<std::byte> HostTensor::bytes() const {
  return {data_.get(),
          static_cast<std::size_t>(view_.batch() * view_.strides[0] * element_bytes(view_.type))};
}

std::span<std::byte> HostTensor::token(std::int64_t batch, std::int64_t token) const {
  const std::int64_t size = view_.strides[1] * element_bytes(view_.type);
  return bytes().subspan((batch * view_.tokens() + token) * size, size);
}

void HostTensor::load_row(std::int64_t batch, std::int64_t token, std::int64_t head,
                          float* values) const {
  load_floats(view_.type, this->token(batch, token).data(), head * view_.channels(),
              view_.channels(), values);
}

}  // namespace seqweave::cli
