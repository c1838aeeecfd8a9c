#pragma once

#include "runtime/program.hpp"

namespace seqweave::runtime {

/// Turns a plan's dependencies into one rank's waits and signals. The program has an instruction
/// for each of the rank's operations; those of one batch of messages then become one.
/// Unless the device `is_synchronous`, kernels also move ahead of the transfers that they do not
/// need.
void add_ordering(Program& program, const plan::Plan& plan, int rank, bool is_synchronous);

}  // namespace seqweave::runtime
