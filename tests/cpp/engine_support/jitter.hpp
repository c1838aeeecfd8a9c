#pragma once

#include <functional>
#include <memory>

#include "device/context.hpp"
#include "runtime/program.hpp"

// CPU queues do their work as it is enqueued, which hides every ordering fault. These behave like a
// GPU's streams at their worst.

namespace seqweave::testing {

struct Jitter {
  std::uint64_t seed = 0;
  int most_delay_microseconds = 0;  ///< Before any piece of work.
  bool one_hardware_queue = false;  ///< Whether all queues run strictly in the order of submission.
};

/// Its queues run late on their own threads and shuffle each batch of copies. Its memory starts as
/// NaN.
std::unique_ptr<device::Context> open_jittery_context(const Jitter& jitter);

/// Adds work to one of such a context's queues.
void post(device::Queue& queue, std::function<void()> work);

/// Throws, which in posted work ends the process, if the condition does not come true.
void spin_until(const std::function<bool()>& condition);

/// The CPU's kernels, posted to such queues.
runtime::Kernels load_posted_kernels(device::Context& context);

}  // namespace seqweave::testing
