#include "verify/verify.hpp"

namespace seqweave::verify {

void verify(const Problem& problem, const plan::Plan& plan) {
  check_structure(problem, plan);
  check_messages(plan);
  check_races(plan);
  check_dataflow(problem, plan);
}

}  // namespace seqweave::verify
