#include "sim/simulator.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <queue>

#include "base/fail.hpp"
#include "sim/flows.hpp"
#include "sim/tasks.hpp"

namespace seqweave::sim {
namespace {

class Simulation {
 public:
  Simulation(const plan::Plan& plan, const TopologyData& topology)
      : graph_(make_tasks(plan, topology)),
        links_(topology),
        flows_(links_),
        states_(graph_.tasks.size()),
        engines_(graph_.engines) {}

  Timeline run() {
    for (int index = 0; index < std::ssize(graph_.tasks); ++index) {
      if (graph_.tasks[index].waits == 0) {
        timers_.emplace(graph_.tasks[index].enqueued, index);
      }
    }
    while (advance()) {
    }
    if (finished_ != graph_.tasks.size()) {
      fail<Error>("the plan deadlocks in the simulator, with {} of {} tasks done", finished_,
                  graph_.tasks.size());
    }
    Timeline timeline{.seconds = now_, .busiest_link = links_.bottleneck(flows_.bytes())};
    for (const int task : graph_.task_of) {
      timeline.spans.push_back(states_[task].span);
      timeline.host_seconds = std::max(timeline.host_seconds, graph_.tasks[task].enqueued);
    }
    return timeline;
  }

 private:
  struct State {
    bool begun = false;
    std::size_t legs_done = 0;
    Span span;
  };
  using Timer = std::pair<double, int>;

  /// Goes on to the next moment at which something happens, if there is one.
  bool advance() {
    // Ranks in step differ by rounding, and taking them together saves dividing the links anew.
    constexpr double kSameMomentSeconds = 1e-9;
    double next = flows_.settle(now_);
    if (!timers_.empty()) {
      next = std::min(next, timers_.top().first);
    }
    if (std::isinf(next)) {
      return false;
    }
    now_ = next;
    const double limit = now_ + kSameMomentSeconds;
    while (const auto waiters = flows_.take_ended(limit)) {
      end_leg(waiters->first);
      if (waiters->second >= 0) {
        end_leg(waiters->second);
      }
    }
    while (!timers_.empty() && timers_.top().first <= limit) {
      const int index = timers_.top().second;
      timers_.pop();
      if (!states_[index].begun) {
        claim_engine(index);
      } else if (graph_.tasks[index].batch >= 0) {
        post_messages(index);
      } else {
        go_on(index);
      }
    }
    return true;
  }

  void claim_engine(int index) {
    const int engine = graph_.tasks[index].engine;
    if (engine >= 0) {
      engines_[engine].push_back(index);
    }
    if (engine < 0 || engines_[engine].size() == 1) {
      begin(index);
    }
  }

  void begin(int index) {
    states_[index].begun = true;
    states_[index].span.begin = now_;
    timers_.emplace(now_ + graph_.tasks[index].fixed_seconds, index);
  }

  /// A message moves once both of its ends have posted it.
  void post_messages(int index) {
    const Task& task = graph_.tasks[index];
    for (const Leg& leg : task.legs) {
      const auto [entry, first] =
          posted_.try_emplace({task.batch, leg.sender, leg.receiver}, index);
      if (!first) {
        flows_.start(links_.direct(leg.sender, leg.receiver), leg.bytes, {entry->second, index});
        posted_.erase(entry);
      }
    }
  }

  void end_leg(int index) {
    const Task& task = graph_.tasks[index];
    if (++states_[index].legs_done == task.legs.size() || !task.at_once) {
      go_on(index);
    }
  }

  void go_on(int index) {
    const Task& task = graph_.tasks[index];
    if (states_[index].legs_done == task.legs.size()) {
      finish(index);
      return;
    }
    const auto waiting = std::span(task.legs).subspan(states_[index].legs_done);
    for (const Leg& leg : task.at_once ? waiting : waiting.first(1)) {
      flows_.start(path_of(leg), leg.bytes, {index, -1});
    }
  }

  Path path_of(const Leg& leg) const {
    if (leg.way == Leg::Way::Direct) {
      return links_.direct(leg.sender, leg.receiver);
    }
    return leg.way == Leg::Way::Up ? links_.up(leg.sender) : links_.down(leg.sender, leg.receiver);
  }

  void finish(int index) {
    const Task& task = graph_.tasks[index];
    states_[index].span.end = now_;
    ++finished_;
    if (task.engine >= 0) {
      std::deque<int>& line = engines_[task.engine];
      line.pop_front();
      if (!line.empty()) {
        begin(line.front());
      }
    }
    for (const int follower : task.followers) {
      if (--graph_.tasks[follower].waits == 0) {
        timers_.emplace(std::max(now_, graph_.tasks[follower].enqueued), follower);
      }
    }
  }

  TaskGraph graph_;
  Links links_;
  Flows flows_;
  std::vector<State> states_;
  std::vector<std::deque<int>> engines_;  ///< The task that each serves, then those that wait.
  /// When a task is ready or, if it has begun, when its fixed time is over.
  std::priority_queue<Timer, std::vector<Timer>, std::greater<>> timers_;
  std::map<std::array<int, 3>, int> posted_;  ///< By batch, sender and receiver: the first end.
  double now_ = 0;
  std::size_t finished_ = 0;
};

}  // namespace

Timeline simulate(const plan::Plan& plan, const TopologyData& topology) {
  Timeline timeline = Simulation(plan, topology).run();
  std::vector<double> busy(plan.ranks());
  for (std::size_t index = 0; index < plan.operations.size(); ++index) {
    if (const plan::Operation& operation = plan.operations[index];
        operation.lane == plan::Lane::Compute) {
      busy[operation.rank] += timeline.spans[index].end - timeline.spans[index].begin;
    }
  }
  timeline.kernel_seconds = std::ranges::max(busy);
  return timeline;
}

}  // namespace seqweave::sim
