#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

namespace seqweave {

/// How the ranks of a group first meet: any all-gather of bytes, such as MPI's or
/// torch.distributed's. It is used only while the group is being made.
struct Bootstrap {
  int rank = 0;
  int size = 1;
  /// Returns every rank's bytes, joined in rank order. All ranks pass the same number.
  std::function<std::vector<std::byte>(std::span<const std::byte>)> all_gather;
};

}  // namespace seqweave
