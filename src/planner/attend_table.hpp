#pragma once

#include <vector>

#include "plan/builder.hpp"
#include "planner/residency.hpp"

namespace seqweave::planner {

/// Adds the Attend operation for one worker's tasks of one step. Their pieces have their
/// addresses, and `flags` is the worker's array of validity flags.
void add_attend(plan::Builder& builder, const Problem& problem, const Residency& residency,
                int step, int worker, const std::vector<Task>& tasks, plan::Address flags);

}  // namespace seqweave::planner
