#pragma once

#include <memory_resource>

namespace seqweave {

/// The heap, with a request for huge pages on blocks of several megabytes. Filling fresh memory
/// page by page is slower. Any thread may use it, for no alignment beyond that of `operator new`.
std::pmr::memory_resource* huge_pages();

}  // namespace seqweave
