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
  std::unique_ptr<transport::PutNetwork> puts(int rank) const;

  struct State;

 private:
  std::shared_ptr<State> state_;
};

}  // namespace seqweave::testing
