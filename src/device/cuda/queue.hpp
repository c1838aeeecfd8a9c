#pragma once

#include "device/context.hpp"
#include "device/cuda/driver.hpp"

namespace seqweave::device::cuda {

/// A stream, and the duty to destroy it if it is ours.
using Stream = std::shared_ptr<CUstream_st>;

/// `device_multiprocessors` counts for a stream that no green context confines.
std::unique_ptr<Queue> make_queue(Stream stream, int device_multiprocessors);
std::unique_ptr<Event> make_event();

inline cudaStream_t stream_of(const Queue& queue) {
  return static_cast<cudaStream_t>(queue.stream());
}

}  // namespace seqweave::device::cuda
