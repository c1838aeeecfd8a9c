#pragma once

#include "plan/plan.hpp"
#include "seqweave/error.hpp"

namespace seqweave::verify {

class PlanError : public Error {
 public:
  using Error::Error;
};

/// Proves, from the plan and the problem alone, that the plan finishes, that no two accesses
/// race, and that every output row gets each key that its mask row keeps exactly once and no
/// other. Otherwise throws a PlanError that names the operation and the fault.
void verify(const Problem& problem, const plan::Plan& plan);

/// Each operation stays in its rank's reach, on its routes and in bounds, and waits only for
/// earlier ones.
void check_structure(const Problem& problem, const plan::Plan& plan);

/// Each pair's sends and receives match in order and size, batches finish even if each send blocks
/// until its receive has started, and nothing else passes between ranks that exchange messages.
void check_messages(const plan::Plan& plan);

/// Of any two accesses to one byte, one a write, the dependencies put one first.
void check_races(const plan::Plan& plan);

/// Run in order, the operations give the right answer. With no race, so does any other order.
void check_dataflow(const Problem& problem, const plan::Plan& plan);

}  // namespace seqweave::verify
