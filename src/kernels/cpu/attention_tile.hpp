#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>

#include "kernels/attention.hpp"
#include "kernels/cpu/attention_block.hpp"

namespace seqweave::kernels::cpu {

/// A whole number of every variant's panels.
constexpr int kTileRows = 384;

/// Up to kTileRows rows of a run: the work that one thread takes at a time.
struct Tile {
  QueryRun run;
  int first_row;
  int rows;
  std::int64_t cost_pairs;  ///< An estimate, in pairs of a query and a key.
};

/// What all tiles of a launch share.
struct Work {
  ElementType type;
  int head_dim;
  std::span<const KeyRun> keys;
};

/// One thread's means to compute tiles. A row's result does not depend on the tile that holds it
/// or on the tiles before. The arguments must outlive the worker.
class TileWorker {
 public:
  TileWorker(const Work& work, const AttentionTensors& tensors, const Variant& variant);

  /// Neither allocates nor throws.
  void compute(const Tile& tile);

 private:
  /// The arrays of a `BlockStep`.
  struct alignas(64) Scratch {
    template <std::size_t Rows, std::size_t Columns = 1>
    using Matrix = std::array<float, Rows * Columns>;

    Matrix<kBlockKeys, kKeyStrideFloats> keys{};
    Matrix<kBlockKeys, kKeyStrideFloats> values{};
    Matrix<kTileRows, kMaxHeadDim> queries;
    Matrix<kTileRows, kMaxHeadDim> outputs;
    Matrix<kTileRows> maxima;
    Matrix<kTileRows> sums;
  };

  /// Where a query's first channel lies in `queries` and `outputs`.
  int lane_offset(int row) const;
  void start(const Tile& tile);
  void attend(const QueryRun& run, int groups);
  void finish(const Tile& tile, int row) const;

  const Work& work_;
  const AttentionTensors& tensors_;
  const Variant& variant_;
  std::unique_ptr<Scratch> scratch_;
};

}  // namespace seqweave::kernels::cpu
