#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <span>

#include "seqweave/tensor.hpp"

namespace seqweave {

namespace nb = nanobind;

using Array = nb::ndarray<nb::ro>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

/// A CUDA ordinal, or -1 for the CPU.
inline Device to_device(int ordinal) {
  return ordinal < 0 ? Device{} : Device{DeviceKind::Cuda, ordinal};
}

inline ElementType element_type(nb::dlpack::dtype type) {
  switch (static_cast<nb::dlpack::dtype_code>(type.code)) {
    case nb::dlpack::dtype_code::Bfloat:
      return ElementType::BFloat16;
    case nb::dlpack::dtype_code::Bool:
      return ElementType::Bool;
    default:
      return type.bits == 16 ? ElementType::Float16 : ElementType::Float32;
  }
}

/// Axes that the array lacks get extent 1.
inline Tensor to_tensor(const Array& array) {
  const bool on_gpu = array.device_type() == nb::device::cuda::value;
  Tensor tensor = Tensor::packed(const_cast<void*>(array.data()), element_type(array.dtype()),
                                 to_device(on_gpu ? array.device_id() : -1), {1, 1, 1, 1});
  for (std::size_t axis = 0; axis < array.ndim(); ++axis) {
    tensor.shape.at(axis) = static_cast<std::int64_t>(array.shape(axis));
    tensor.strides.at(axis) = array.stride(axis);
  }
  return tensor;
}

inline std::optional<Tensor> to_tensor(const std::optional<Array>& array) {
  return array ? std::optional(to_tensor(*array)) : std::nullopt;
}

/// What `_arguments.token_order` returns; empty for None.
inline std::span<const std::int32_t> to_token_order(const std::optional<Array>& array) {
  return {array ? static_cast<const std::int32_t*>(array->data()) : nullptr,
          array ? array->size() : 0};
}

/// What `_arguments.indices` takes.
inline nb::bytearray to_bytes(std::span<const std::int32_t> values) {
  return nb::bytearray(values.data(), values.size_bytes());
}

inline std::string to_string(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

/// Masks and placements, and through `bind_plans` topologies and simulated plans.
void bind_problem(nb::module_& module);
void bind_plans(nb::module_& module);

}  // namespace seqweave
