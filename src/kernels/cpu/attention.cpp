#include "kernels/cpu/attention.hpp"

#include <algorithm>
#include <atomic>
#include <functional>
#include <thread>

#include "base/fail.hpp"
#include "kernels/backends.hpp"
#include "kernels/cpu/attention_tile.hpp"

namespace seqweave::kernels {
namespace cpu {
namespace {

/// Null if it is not supported.
const Variant* find_variant(InstructionSet instructions) {
#ifdef __x86_64__
  if (instructions == InstructionSet::Avx512 && __builtin_cpu_supports("avx512f")) {
    return &kAvx512Variant;
  }
  if (instructions == InstructionSet::Avx2 && __builtin_cpu_supports("avx2") &&
      __builtin_cpu_supports("fma")) {
    return &kAvx2Variant;
  }
#endif
  return instructions == InstructionSet::Portable ? &kPortableVariant : nullptr;
}

/// Longest first, so that the threads finish together.
std::vector<Tile> cut_into_tiles(const AttentionWork& work) {
  std::vector<Tile> tiles;
  for (const QueryRun& run : work.queries) {
    std::int64_t keys = 0;
    for (int index = run.keys_begin; index < run.keys_end; ++index) {
      keys += work.keys[index].rows;
    }
    for (int first = 0; first < run.rows; first += kTileRows) {
      const int rows = std::min(kTileRows, run.rows - first);
      // Reading and writing a query costs about as much as attending to a block of keys.
      tiles.push_back({run, first, rows, rows * (keys + kBlockKeys)});
    }
  }
  std::ranges::sort(tiles, std::greater{}, &Tile::cost_pairs);
  return tiles;
}

/// How many threads would each get enough work to pay for being started.
std::int64_t useful_threads(std::span<const Tile> tiles) {
  constexpr std::int64_t kPairsPerThread = 1 << 15;
  std::int64_t pairs = 0;
  for (const Tile& tile : tiles) {
    pairs += tile.cost_pairs;
  }
  return std::min<std::int64_t>(std::ssize(tiles), 1 + pairs / kPairsPerThread);
}

class CpuLaunch final : public AttentionLaunch {
 public:
  CpuLaunch(AttentionWork work, const Variant& variant, device::Tables& tables)
      : type_(work.type),
        head_dim_(work.head_dim),
        variant_(variant),
        tiles_(tables.add(cut_into_tiles(work))),
        keys_(tables.add(std::move(work.keys))) {}

  void run(const AttentionTensors& tensors, device::Queue& queue) override {
    const std::span<const Tile> tiles = tiles_.entries();
    const Work work = {type_, head_dim_, keys_.entries()};
    // Workers allocate here and not on their threads, where an exception would end the process.
    const auto threads = std::min<std::int64_t>(queue.processors(), useful_threads(tiles));
    std::vector<TileWorker> workers;
    workers.reserve(threads);
    while (std::ssize(workers) < threads) {
      workers.emplace_back(work, tensors, variant_);
    }

    std::atomic<std::size_t> next_tile = 0;
    const auto take_tiles = [&](TileWorker& worker) {
      for (std::size_t tile = next_tile++; tile < tiles.size(); tile = next_tile++) {
        worker.compute(tiles[tile]);
      }
    };
    std::vector<std::jthread> helpers;
    for (std::size_t index = 1; index < workers.size(); ++index) {
      helpers.emplace_back(take_tiles, std::ref(workers[index]));
    }
    if (!workers.empty()) {
      take_tiles(workers.front());
    }
  }

 private:
  ElementType type_;
  int head_dim_;
  const Variant& variant_;
  device::Table<Tile> tiles_;
  device::Table<KeyRun> keys_;
};

class CpuKernel final : public AttentionKernel {
 public:
  explicit CpuKernel(const Variant& variant) : variant_(variant) {}

  std::string name() const override { return "cpu"; }

  std::unique_ptr<AttentionLaunch> prepare(AttentionWork work, int /*processors*/,
                                           device::Tables& tables) const override {
    if (work.head_dim <= 0 || work.head_dim > kMaxHeadDim || work.head_dim % kChannelStep != 0) {
      fail("head_dim is {}; expected a multiple of {} up to {}", work.head_dim, kChannelStep,
           kMaxHeadDim);
    }
    if (work.type == ElementType::Bool) {
      fail("the element type is bool; expected bfloat16, float16 or float32");
    }
    return std::make_unique<CpuLaunch>(std::move(work), variant_, tables);
  }

 private:
  const Variant& variant_;
};

}  // namespace

bool is_supported(InstructionSet instructions) { return find_variant(instructions) != nullptr; }

std::unique_ptr<AttentionKernel> make_attention(InstructionSet instructions) {
  const Variant* variant = find_variant(instructions);
  if (variant == nullptr) {
    fail<DeviceError>("this processor lacks {}",
                      instructions == InstructionSet::Avx2 ? "AVX2 or FMA" : "AVX-512");
  }
  return std::make_unique<CpuKernel>(*variant);
}

}  // namespace cpu

std::unique_ptr<AttentionKernel> make_cpu_attention() {
  for (const auto instructions : {cpu::InstructionSet::Avx512, cpu::InstructionSet::Avx2}) {
    if (cpu::is_supported(instructions)) {
      return cpu::make_attention(instructions);
    }
  }
  return cpu::make_attention(cpu::InstructionSet::Portable);
}

}  // namespace seqweave::kernels
