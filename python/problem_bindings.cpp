#include "bindings.hpp"
#include "seqweave/placement.hpp"

namespace seqweave {
namespace {

nb::bytearray to_bytes(std::span<const std::int32_t> values) {
  return nb::bytearray(values.data(), values.size_bytes());
}

std::string to_path(const nb::bytes& path) { return {path.c_str(), path.size()}; }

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
      .def("indices", [](const Placement& self, int rank) { return to_bytes(self.indices(rank)); })
      .def("to_json", &Placement::to_json, WithoutGil())
      .def("save", [](const Placement& self, const nb::bytes& path) { self.save(to_path(path)); });
  module.def("load_placement",
             [](const nb::bytes& path) { return Placement::load(to_path(path)); });
  module.def("placement_from_json",
             [](const std::string& text) { return Placement::from_json(text); });
  module.def("contiguous_placement", &Placement::contiguous, nb::arg(), nb::arg(),
             nb::arg().none());

  nb::class_<Topology>(module, "Topology").def_prop_ro("ranks", &Topology::ranks);
  module.def("topology_preset", [](const std::string& name, int gpus, int nodes) {
    return Topology::preset(name, gpus, nodes);
  });
  module.def(
      "place",
      [](const std::vector<std::optional<BlockMask>>& masks, int ranks,
         std::optional<std::int64_t> tokens, const std::optional<Topology>& topology) {
        return place(masks, ranks, {tokens, topology});
      },
      nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), WithoutGil());
}

}  // namespace seqweave
