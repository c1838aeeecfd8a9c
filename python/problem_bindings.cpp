#include "bindings.hpp"
#include "seqweave/placement.hpp"

namespace seqweave {
namespace {

nb::bytearray to_bytes(std::span<const std::int32_t> values) {
  return nb::bytearray(values.data(), values.size_bytes());
}

}  // namespace

void bind_problem(nb::module_& module) {
  nb::class_<BlockMask>(module, "BlockMask").def_prop_ro("density", &BlockMask::density);
  module.def("mask_from_dense", [](const Array& keep, std::int64_t query, std::int64_t key) {
    const nb::gil_scoped_release no_gil;
    return BlockMask::from_dense({static_cast<const std::uint8_t*>(keep.data()), keep.size()},
                                 to_tensor(keep).shape, query, key);
  });
  module.def("sliding_tile", &masks::sliding_tile, WithoutGil());

  nb::class_<Placement>(module, "Placement")
      .def_prop_ro("ranks", &Placement::ranks)
      .def_prop_ro("tokens", &Placement::tokens)
      .def("indices", [](const Placement& self, int rank) { return to_bytes(self.indices(rank)); });
  module.def("contiguous_placement", &Placement::contiguous, nb::arg(), nb::arg(),
             nb::arg().none());
}

}  // namespace seqweave
