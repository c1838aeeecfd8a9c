#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "plan/plan.hpp"
#include "problem/fabric.hpp"
#include "problem/problem.hpp"

namespace seqweave::planner {

enum class Strategy : std::uint8_t { Auto, Ring, Ulysses, Demand };

/// Throws, listing the known names, if there is no such strategy.
Strategy parse_strategy(std::string_view name);
std::string to_string(Strategy strategy);

/// What `auto` stands for on this problem; any other strategy stands for itself.
Strategy resolve(Strategy strategy, const Problem& problem);

/// A pure function of its arguments, so every rank gets the same plan without talking.
plan::Plan make_plan(const Problem& problem, const Fabric& fabric, Strategy strategy);

}  // namespace seqweave::planner
