#pragma once

#include "base/coded_row.hpp"
#include "kernels/rows.hpp"

// The kernels of the 8-bit wire. base/coded_row.hpp describes the format.

namespace seqweave::kernels {

/// The first of `RowMemory::tensors` are the queries, keys and values, and then the keys' flags.
constexpr int kCodedTensors = 3;

/// A centre is the mean of so many evenly spaced rows, less those that are invalid or not finite.
constexpr int kCentreSamples = 64;

/// Offsets are in bytes from the start of the arena.
struct CodeRun {
  PackRun plain;  ///< In the tensor to encode, and at its arena offset to decode.
  std::int64_t coded_offset_bytes = 0;
  std::int64_t centre_offset_bytes = 0;
};

enum class CodeDirection : std::uint8_t { Encode, Decode };

class WireKernels {
 public:
  virtual ~WireKernels() = default;

  /// Writes a row of elements for each coded tensor, batch and head, in that order.
  virtual std::unique_ptr<RowLaunch> prepare_centres(std::int64_t offset_bytes) const = 0;
  virtual std::unique_ptr<RowLaunch> prepare_code(const std::vector<CodeRun>& runs,
                                                  CodeDirection direction, ElementType type,
                                                  int head_dim, device::Tables& tables) const = 0;
};

/// The kernels' code is loaded on return.
std::unique_ptr<WireKernels> make_wire_kernels(device::Context& context);

}  // namespace seqweave::kernels
