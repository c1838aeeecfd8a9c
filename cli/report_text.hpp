#pragma once

#include <string>
#include <string_view>

namespace seqweave::cli {

/// Prints `text` after a label, wrapped to the width of a report, with control characters blanked.
void print_field(std::string_view label, std::string text);

}  // namespace seqweave::cli
