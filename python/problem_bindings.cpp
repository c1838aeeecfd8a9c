#include <cstring>

#include "base/fail.hpp"
#include "bindings.hpp"
#include "problem/mask_data.hpp"
#include "seqweave/placement.hpp"

namespace seqweave {
namespace {

/// Of a contiguous array on the CPU.
template <class Value = std::int32_t>
std::span<const Value> values_of(const Array& array) {
  return {static_cast<const Value*>(array.data()), array.size()};
}

BlockLists to_lists(const Array& indices, const Array& counts) {
  return {values_of(indices), values_of(counts), to_tensor(indices).shape};
}

/// Owns the token order that a BlockLayout refers to.
struct Layout {
  std::array<std::int64_t, 2> block_size;
  std::optional<std::int64_t> tokens;
  std::optional<Array> token_order;

  BlockLayout view() const {
    return {block_size[0], block_size[1], tokens, to_token_order(token_order)};
  }
};

/// `evaluate` returns a contiguous bool array [queries, keys] on the CPU.
MaskMod to_mask_mod(const nb::callable& evaluate) {
  return [&evaluate](std::int64_t batch, std::int64_t head, std::int64_t begin, std::int64_t end,
                     std::span<const std::int32_t> keys, std::span<std::uint8_t> kept) {
    const auto flags = nb::cast<Array>(evaluate(batch, head, begin, end, to_bytes(keys)));
    if (flags.size() != kept.size()) {
      fail("mask_mod gave {} values for {} pairs; expected one each", flags.size(), kept.size());
    }
    std::ranges::copy(values_of<std::uint8_t>(flags), kept.begin());
  };
}

void bind_masks(nb::module_& module) {
  nb::class_<BlockMask>(module, "BlockMask")
      .def_prop_ro("density", &BlockMask::density)
      .def_prop_ro("grid", [](const BlockMask& self) { return self.data().grid; })
      .def("with_mask_mod_reads",
           [](const BlockMask& self, bool batch, bool head) {
             MaskData data = self.data();
             data.mask_mod_reads = {batch, head};
             return finish_mask(std::move(data));
           })
      .def("to_bytes", [](const BlockMask& self) {
        const std::vector<std::int64_t> words = mask_to_words(self);
        return nb::bytes(words.data(), std::span(words).size_bytes());
      });
  module.def("mask_from_bytes", [](const nb::bytes& bytes) {
    std::vector<std::int64_t> words(bytes.size() / sizeof(std::int64_t));
    std::memcpy(words.data(), bytes.data(), std::span(words).size_bytes());
    return mask_from_words(words);
  });
  nb::class_<Layout>(module, "Layout")
      .def(nb::init<std::array<std::int64_t, 2>, std::optional<std::int64_t>,
                    std::optional<Array>>(),
           nb::arg(), nb::arg().none(), nb::arg().none());
  module.def("mask_from_dense", [](const Array& keep, const Layout& layout) {
    const nb::gil_scoped_release no_gil;
    return BlockMask::from_dense(values_of<std::uint8_t>(keep), to_tensor(keep).shape,
                                 layout.block_size[0], layout.block_size[1],
                                 layout.view().token_order);
  });
  module.def("mask_from_bsr", [](const Array& indptr, const Array& indices, const Layout& layout) {
    const nb::gil_scoped_release no_gil;
    return BlockMask::from_bsr(values_of(indptr), values_of(indices), layout.view());
  });
  module.def(
      "mask_from_indices",
      [](const std::array<Array, 2>& lists, const Layout& layout,
         const std::optional<Array>& key_lengths) {
        const nb::gil_scoped_release no_gil;
        return BlockMask::from_indices(
            to_lists(lists[0], lists[1]), layout.view(),
            key_lengths ? values_of(*key_lengths) : std::span<const std::int32_t>());
      },
      nb::arg(), nb::arg(), nb::arg().none());
  module.def(
      "mask_from_flex",
      [](const std::array<Array, 2>& partial, const std::optional<std::array<Array, 2>>& full,
         const std::optional<nb::callable>& evaluate, const Layout& layout) {
        return BlockMask::from_flex(
            to_lists(partial[0], partial[1]),
            full ? std::optional(to_lists((*full)[0], (*full)[1])) : std::nullopt,
            evaluate ? to_mask_mod(*evaluate) : MaskMod(), layout.view());
      },
      nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg());
  module.def("sliding_tile", &masks::sliding_tile, WithoutGil());
  module.def(
      "radial",
      [](const masks::Extent& grid, double decay, bool sink, std::int64_t block_size) {
        return masks::radial(grid, {decay, sink, block_size});
      },
      WithoutGil());
}

void bind_placements(nb::module_& module) {
  nb::class_<Placement>(module, "Placement")
      .def_prop_ro("ranks", &Placement::ranks)
      .def_prop_ro("tokens", &Placement::tokens)
      .def("indices", [](const Placement& self, int rank) { return to_bytes(self.indices(rank)); })
      .def("to_json", &Placement::to_json, WithoutGil())
      .def("save",
           [](const Placement& self, const nb::bytes& path) { self.save(to_string(path)); });
  module.def("load_placement",
             [](const nb::bytes& path) { return Placement::load(to_string(path)); });
  module.def("placement_from_json",
             [](const std::string& text) { return Placement::from_json(text); });
  module.def("contiguous_placement", &Placement::contiguous, nb::arg(), nb::arg(),
             nb::arg().none());
  module.def("placement_along", &Placement::along);

  module.def(
      "place",
      [](const std::vector<std::optional<BlockMask>>& masks, int ranks,
         std::optional<std::int64_t> tokens, const std::optional<Topology>& topology) {
        return place(masks, ranks, {tokens, topology});
      },
      nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), WithoutGil());
}

}  // namespace

void bind_problem(nb::module_& module) {
  bind_masks(module);
  bind_placements(module);
  bind_plans(module);
}

}  // namespace seqweave
