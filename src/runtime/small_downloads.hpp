#pragma once

#include <span>
#include <vector>

#include "device/context.hpp"

namespace seqweave::runtime {

/// At most `device::kSmallCopyBytes` from a sender's staging memory into this rank's arena.
struct SmallDownload {
  int sender;
  device::ByteCopy copy;
};

/// Adds copies of two or more rows that move the same bytes; only a lone byte stays one row. Each
/// occupies the link for 3 microseconds, so pieces of one size and sender go two to a copy. It
/// reorders `downloads`.
void append_strided(std::span<SmallDownload> downloads, std::vector<device::StridedCopy>& copies);

}  // namespace seqweave::runtime
