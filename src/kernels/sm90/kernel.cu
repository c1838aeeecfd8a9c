#include "kernels/sm90/kernel.cuh"

// The shapes that are built, named by their queries and channels.

namespace seqweave::kernels::sm90 {

// The consumers need all of 240 registers here; with fewer, ptxas serialises their products.
// Only this shape gains by a cleaning warp: without it, both blocks of a cluster wait for each
// cleaning before they load again.
struct Block128By128 {
  static constexpr Shape kShape{.channels = 128,
                                .consumers = 2,
                                .clusters = true,
                                .step_pieces = 3,
                                .key_slots = 2,
                                .value_slots = 2,
                                .producer_registers = 24,
                                .cleaning_warp = true};
};

// This shape alone is bound by its loads. So it takes tiles in pairs: each side follows its own
// list, and keys that are on both are loaded once.
struct Block64By128 {
  static constexpr Shape kShape{.channels = 128,
                                .consumers = 1,
                                .sides = 2,
                                .key_slots = 1,
                                .value_slots = 2,
                                .padding = Padding::EarlierRows};
};

// At 64 channels the exponentials take as long as the products, and a third consumer pays.
// Clusters gain too little here.
struct Block192By64 {
  static constexpr Shape kShape{.channels = 64, .consumers = 3, .producer_registers = 32};
};

struct Block128By64 {
  static constexpr Shape kShape{.channels = 64, .consumers = 2, .step_pieces = 3};
};

struct Block64By64 {
  static constexpr Shape kShape{.channels = 64, .consumers = 1, .blocks_per_processor = 2};
};

template <ElementType... kTypes>
std::vector<gpu::Variant> list_variants() {
  return {variant<kTypes, Block128By128>(660)..., variant<kTypes, Block64By128>(540)...,
          variant<kTypes, Block192By64>(555)..., variant<kTypes, Block128By64>(465)...,
          variant<kTypes, Block64By64>(435)...};
}

std::span<const gpu::Variant> variants() {
  static const auto all = list_variants<ElementType::BFloat16, ElementType::Float16>();
  return all;
}

}  // namespace seqweave::kernels::sm90
