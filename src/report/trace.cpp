#include <fmt/ranges.h>

#include <cmath>
#include <set>

#include "report/data.hpp"

namespace seqweave {

std::string LayerPlan::trace() const {
  // Events are many and all their names are the library's own, so they need no JSON library.
  const plan::Plan& plan = data_->trial.planned.plan;
  std::vector<std::string> events;
  events.reserve(plan.ranks() + plan.operations.size());
  // Viewers take process 0 for the system's own, and want threads numbered across processes.
  for (int rank = 0; rank < plan.ranks(); ++rank) {
    events.push_back(fmt::format(
        R"({{"ph": "M", "name": "process_name", "pid": {}, "args": {{"name": "node {} rank {}"}}}})",
        rank + 1, data_->fabric.nodes[rank], rank));
  }
  std::set<int> named;
  for (std::size_t index = 0; index < plan.operations.size(); ++index) {
    const plan::Operation& operation = plan.operations[index];
    const int thread =
        plan.ranks() + 1 + operation.rank * plan::kLanes + static_cast<int>(operation.lane);
    if (named.insert(thread).second) {
      events.push_back(fmt::format(
          R"({{"ph": "M", "name": "thread_name", "pid": {}, "tid": {}, "args": {{"name": "{}"}}}})",
          operation.rank + 1, thread, report::lane_name(operation.lane)));
    }
    // Whole nanoseconds, so that rounding cannot make neighbours overlap.
    const auto [begin, end] = data_->trial.timeline.spans[index];
    const double begin_ns = std::round(1e9 * begin);
    const report::Activity activity = report::activity_of(operation, plan.shape);
    events.push_back(fmt::format(
        R"({{"ph": "X", "name": "{}", "pid": {}, "tid": {}, "ts": {:.3f}, "dur": {:.3f}, )"
        R"("args": {{"operation": {}, "bytes": {}}}}})",
        activity.name, operation.rank + 1, thread, begin_ns / 1e3,
        (std::round(1e9 * end) - begin_ns) / 1e3, index, activity.bytes));
  }
  return fmt::format(
      R"({{"displayTimeUnit": "ms", "otherData": {{"format": "seqweave-trace", "version": 1, )"
      R"("strategy": "{}", "times": "simulated"}}, "traceEvents": [)"
      "\n{}\n]}}\n",
      data_->chosen.strategy, fmt::join(events, ",\n"));
}

}  // namespace seqweave
