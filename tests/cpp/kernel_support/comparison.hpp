#pragma once

#include <gtest/gtest.h>

#include "kernel_support/reference.hpp"

namespace seqweave::kernels::test {

/// Whether every row that a launch writes is within twice the error of plain attention.
testing::AssertionResult matches_reference(const Scenario& scenario, const Reference& reference,
                                           int launch, const Image& after);

/// Whether a launch left everything else as it was.
testing::AssertionResult wrote_only_its_rows(const Scenario& scenario, int launch, Image before,
                                             const Image& after);

testing::AssertionResult same_bits(const Image& got, const Image& want);

}  // namespace seqweave::kernels::test
