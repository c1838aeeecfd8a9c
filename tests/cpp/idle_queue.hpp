#pragma once

#include "device/context.hpp"

namespace seqweave::device {

/// Does nothing, so that a test overrides only what it looks at.
class IdleQueue : public Queue {
 public:
  void copy(std::span<const ByteCopy> /*copies*/) override {}
  void record(Event& /*event*/) override {}
  void wait(const Event& /*event*/) override {}
  void signal(FlagValue /*flag*/) override {}
  void wait(std::span<const FlagValue> /*flags*/) override {}
  void synchronize() override {}
  void* stream() const override { return nullptr; }
  int processors() const override { return 1; }
};

}  // namespace seqweave::device
