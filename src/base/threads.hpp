#pragma once

#include <functional>

namespace seqweave {

/// Calls `body(0)` to `body(count - 1)` at once, each on its own thread, and waits for all. If any
/// throws, rethrows the cause: an error of the thread itself before one about another rank.
void run_on_threads(int count, const std::function<void(int)>& body);

}  // namespace seqweave
