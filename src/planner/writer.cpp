#include "planner/writer.hpp"

#include "planner/attend_table.hpp"
#include "planner/inputs.hpp"
#include "planner/results.hpp"

namespace seqweave::planner {

plan::Plan write_plan(const Problem& problem, const Fabric& fabric, const Schedule& schedule) {
  // Stage n + 2 is packed right after stage n is attended, and so travels during stage n + 1.
  constexpr int kStagesAhead = 2;
  const int steps = static_cast<int>(schedule.steps.size());
  const auto stage = [&](int step) {
    return schedule.stages.empty() ? step : schedule.stages[step];
  };
  plan::Builder builder(problem.shape(), problem.ranks(), schedule.overlap);
  const Residency residency(problem, Nodes(fabric), schedule);
  const Draft draft{problem, fabric, residency, builder};
  Inputs inputs(draft, schedule.gate_keys);
  Results results(draft);

  int fetched = 0;
  for (int step = -1; step < steps || results.in_flight(); ++step) {
    if (step >= 0 && step < steps) {
      // Torus holds whole stages ahead. Elsewhere the memory is not worth making a launch wait.
      if (!schedule.stages.empty()) {
        inputs.release_outboxes(step);
      }
      for (int worker = 0; worker < problem.ranks(); ++worker) {
        results.place(step, worker);
        add_attend(builder, problem, residency, step, worker, schedule.steps[step][worker],
                   inputs.flags(worker));
      }
      inputs.release(step);
      results.release_states(step);
    }
    // Inputs take the links before results do: nothing waits for a result until the end.
    while (fetched < steps && stage(fetched) < stage(step + 1) + kStagesAhead) {
      inputs.fetch(fetched++);
    }
    results.advance(step);
  }
  plan::Plan plan = std::move(builder).finish();
  plan.needs_bytes = inputs.needs_bytes();
  plan.fabric = fabric;
  return plan;
}

}  // namespace seqweave::planner
