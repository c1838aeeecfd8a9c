#pragma once

#include "kernels/prediction.hpp"
#include "plan/plan.hpp"

// The kernels' tables for the operations of a prediction plan.

namespace seqweave::runtime {

std::vector<kernels::PoolRun> pool_runs(const Problem& problem, int rank,
                                        const plan::Summarise& summarise);
kernels::ChoiceWork choice_work(const Problem& problem, int rank, const plan::Choose& choose);

}  // namespace seqweave::runtime
