#pragma once

#include "plan/plan.hpp"
#include "planner/schedule.hpp"

namespace seqweave::planner {

/// What a workspace should stay under, in shards of one tensor. Plain Ulysses needs four.
constexpr double kMostShards = 3.95;

/// Turns a schedule into a plan: a software pipeline in which the inputs of later steps and the
/// results of earlier ones travel while a step is attended.
plan::Plan write_plan(const Problem& problem, const Fabric& fabric, const Schedule& schedule);

}  // namespace seqweave::planner
