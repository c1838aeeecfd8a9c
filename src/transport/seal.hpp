#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace seqweave::transport {

/// Moves a node's released word between the host and the words that a network carries.
struct Seals {
  std::uint64_t* released = nullptr;  ///< On the host. The other pointers are on the device.
  /// The released word is set unless these add up to `expected_sum`.
  const std::uint64_t* received = nullptr;
  int count = 0;
  std::uint64_t expected_sum = 0;
  /// If not null, then becomes `sound`, or one more if the released word is set.
  std::uint64_t* outgoing = nullptr;
  std::uint64_t sound = 0;
};

cudaError_t load_seal_kernel();
cudaError_t launch_seals(const Seals& seals, cudaStream_t stream);

}  // namespace seqweave::transport
