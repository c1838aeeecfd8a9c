#pragma once

#include <vector>

#include "runtime/transfers.hpp"

namespace seqweave::runtime {

/// Takes out of a batch without gates the transfers that form long series, as the blocks of windows
/// do. The rest keep their order.
std::vector<Series> extract_series(std::vector<Transfer>& transfers);

}  // namespace seqweave::runtime
