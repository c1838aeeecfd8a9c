#pragma once

#include "problem/fabric.hpp"
#include "runtime/program.hpp"

namespace seqweave::runtime {

/// Turns a plan's dependencies into one rank's waits and signals. The program has an instruction
/// for each of the rank's operations; those of one batch of messages then become one.
void add_ordering(Program& program, const plan::Plan& plan, const Fabric& fabric, int rank);

}  // namespace seqweave::runtime
