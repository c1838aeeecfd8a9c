#pragma once

#include <memory>

#include "transport/network.hpp"

namespace seqweave::testing {

/// Networks between threads, for jittery queues, that promise no more than their contracts. A send
/// ends only when its receive has; a put arrives as late as it may.
class LateNetwork {
 public:
  explicit LateNetwork(int ranks);

  std::unique_ptr<transport::MessageNetwork> messages(int rank) const;
  /// `released` is the word of the rank's node; null if the test never sets one.
  std::unique_ptr<transport::PutNetwork> puts(int rank, std::uint64_t* released = nullptr) const;
  /// Works on the calling thread, and needs no queue.
  std::unique_ptr<Messenger> messenger(int rank) const;

  /// The peers that `warn` had named before the rank's latest puts.
  std::vector<int> warned_before_puts(int rank) const;

  struct State;

 private:
  std::shared_ptr<State> state_;
};

}  // namespace seqweave::testing
