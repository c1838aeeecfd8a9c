#pragma once

#include <nlohmann/json_fwd.hpp>

namespace seqweave::cli {

/// Prints the doctor's report for people to read.
void print_findings(const nlohmann::ordered_json& report);

}  // namespace seqweave::cli
