#pragma once

#include <memory_resource>

namespace seqweave {

/// The heap, with a request for huge pages on blocks of several megabytes. Filling fresh memory
/// page by page takes ten times as long. Any thread may use it.
std::pmr::memory_resource* huge_pages();

}  // namespace seqweave
