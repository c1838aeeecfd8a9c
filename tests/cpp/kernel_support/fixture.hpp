#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "kernel_support/scenario.hpp"

namespace seqweave::kernels::test {

struct Configuration {
  /// "sm90", "sm80", "cpu", or "cpu_" and one of the narrower instruction sets.
  std::string kernel;
  ElementType type = ElementType::BFloat16;
  int head_dim = 0;
};

/// Writes it as in the names of tests: sm90_bfloat16_128.
std::ostream& operator<<(std::ostream& stream, const Configuration& configuration);

/// Every kernel with every type that it takes, at the given head sizes.
std::vector<Configuration> configurations(const std::vector<int>& head_dims);

/// Skips the test, saying why, if this machine cannot run its kernel.
class KernelFixture : public testing::TestWithParam<Configuration> {
 protected:
  void SetUp() override;

  static Scenario make_scenario() { return {GetParam().type, GetParam().head_dim}; }

  /// Runs each launch on a share of the device. Checks that its rows match the reference, that it
  /// writes nothing else, and that a second run, on a copy of the memory, gives the same bits.
  /// At most once a test: kernels share the reference under the test's name.
  static void check(const Scenario& scenario, device::Share share = {});
};

}  // namespace seqweave::kernels::test
