#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "seqweave/tensor.hpp"

namespace seqweave::device {

/// Bytes on a device. The owner lets go only once no queued work uses them.
using Memory = std::shared_ptr<std::byte>;

/// Undoes something when it is destroyed.
using Guard = std::shared_ptr<void>;

struct ByteCopy {
  std::byte* to;
  const std::byte* from;
  std::size_t bytes;
};

/// Driver 580 puts a plain copy from the host of up to this size into its stream of commands, where
/// it waits for a time slice while another process computes. Batches of 1.4 MB of them have ended
/// in a corrupt stream (Xid 32). A strided copy of several rows starts at once, even if they touch.
constexpr std::size_t kSmallCopyBytes = 24 << 10;

/// Only strides up to this are known to run on a copy engine as two- or three-dimensional copies.
/// Rows that lie further apart go as plain copies.
constexpr std::size_t kMostPitchBytes = std::numeric_limits<std::int32_t>::max();

/// Gathers rows that lie `stride_bytes` apart, in one or more runs of equal length.
struct StridedCopy {
  std::byte* to;
  const std::byte* from;
  std::size_t rows;  ///< Of each run.
  std::size_t row_bytes;
  std::size_t stride_bytes;
  std::size_t runs = 1;
  std::size_t period_rows = 0;  ///< From the start of a run to that of the next; at least `rows`.
  std::size_t gap_bytes = 0;    ///< Left untouched between the rows at `to`.

  std::size_t to_stride_bytes() const { return row_bytes + gap_bytes; }
  bool has_rows_together() const { return stride_bytes == row_bytes && gap_bytes == 0; }

  StridedCopy run(std::size_t index) const {
    return {.to = to + index * rows * to_stride_bytes(),
            .from = from + index * period_rows * stride_bytes,
            .rows = rows,
            .row_bytes = row_bytes,
            .stride_bytes = stride_bytes,
            .gap_bytes = gap_bytes};
  }
};

/// Adds a plain copy for each row, or for each run if its rows lie together.
void append_rows(const StridedCopy& strided, std::vector<ByteCopy>& copies);

/// A counter in pinned host memory, and a value of it.
struct FlagValue {
  std::uint64_t* flag;
  std::uint64_t value;
};

/// A point in a queue. One that was never recorded counts as reached.
class Event {
 public:
  virtual ~Event() = default;
  virtual void synchronize() = 0;
};

/// Runs work in the order given: a CUDA stream, or the calling thread for the CPU.
class Queue {
 public:
  virtual ~Queue() = default;

  /// The copies must not depend on each other. Those to or from the host use no multiprocessor.
  /// Small ones from the host should not add up to more than `kSmallCopyBytes`.
  virtual void copy(std::span<const ByteCopy> copies) = 0;
  /// Likewise, but of any sizes. Unless a queue knows better, rows that lie apart are a copy each.
  virtual void gather(std::span<const StridedCopy> copies);
  virtual void record(Event& event) = 0;
  virtual void wait(const Event& event) = 0;
  /// Stores the value once all earlier work is visible to the host and to other devices.
  virtual void signal(FlagValue flag) = 0;
  /// Holds later work until each flag has reached its value. Nothing bounds that wait.
  virtual void wait(std::span<const FlagValue> flags) = 0;
  virtual void synchronize() = 0;

  /// The cudaStream_t; null for the CPU.
  virtual void* stream() const = 0;
  /// The multiprocessors, or CPU threads, that work on this queue can occupy.
  virtual int processors() const = 0;
};

struct Properties {
  Device device;
  std::string name;
  std::string uuid;            ///< The same in every process, unlike the ordinal.
  int compute_capability = 0;  ///< 90 for 9.0; 0 for the CPU.
  int numa_node = -1;          ///< The host memory nearest to a GPU; negative if unknown.
};

/// One rank's use of a device, or of a share of its processors.
class Context {
 public:
  virtual ~Context() = default;

  virtual const Properties& properties() const = 0;
  /// Whether its queues do their work as it is enqueued, and so cannot wait for anything.
  virtual bool is_synchronous() const { return false; }

  /// Makes the device current on this thread while the guard lives. Everything below, and all
  /// use of queues and kernels, needs that.
  [[nodiscard]] virtual Guard activate() const = 0;

  /// Aligned to 256 bytes. Allocating and freeing may wait for the whole device.
  virtual Memory allocate(std::size_t bytes) = 0;
  /// A copy on the device, ready for the later work of `reader`. It does not queue behind that
  /// queue's earlier work, and `bytes` may change on return. Freeing it waits for nothing.
  virtual Memory upload(std::span<const std::byte> bytes, Queue& reader) = 0;
  /// Lets every device's queues use page-aligned host memory while the guard lives.
  [[nodiscard]] virtual Guard pin(std::span<std::byte> host) = 0;

  /// A new queue, confined to this context's share.
  virtual std::unique_ptr<Queue> make_queue() = 0;
  /// The caller's own stream as a queue. Refuses one that is being captured into a graph.
  virtual std::unique_ptr<Queue> borrow_queue(void* stream) = 0;
  virtual std::unique_ptr<Event> make_event() = 0;
  /// Whether one of its queues has done all its work. On a GPU this does not wait.
  virtual bool has_finished(Queue& queue) {
    queue.synchronize();
    return true;
  }
  /// Whether a fault, such as a kernel's failed assertion, has stopped all its queues for good.
  virtual bool has_failed() const { return false; }
};

/// Part `index` of a device whose processors are divided into `count` equal parts.
struct Share {
  int index = 0;
  int count = 1;
};

std::unique_ptr<Context> open_context(Device device, Share share = {});

/// 0 in a build without CUDA, and on a machine without a driver or GPU.
int cuda_device_count();

}  // namespace seqweave::device
