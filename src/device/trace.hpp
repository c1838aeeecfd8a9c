#pragma once

namespace seqweave::device {

/// An NVTX range in the domain "seqweave", for as long as it lives. Nothing without CUDA.
class TraceRange {
 public:
  explicit TraceRange(const char* name) { push(name); }
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
  ~TraceRange() { pop(); }

 private:
  static void push(const char* name);
  static void pop();
};

}  // namespace seqweave::device
